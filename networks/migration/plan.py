"""The differences between two networks in words, with what each does to the counts."""

from collections import Counter
from collections.abc import Iterator

from streambn.answers import MigrationPlan, NetworkChange
from streambn.errors import format_names, quote_text
from streambn.networks.cpds import get_cpd_rows
from streambn.networks.migration.conversion import Migration, Origin
from streambn.networks.migration.matching import get_column
from streambn.networks.network import FloatArray
from streambn.networks.variable_settings import NO_SETTINGS

# The weight of a restarted family's prior, in events per CPD row.
RESTART_PRIOR_EVENTS = 5

_MAX_SUMMARIZED_CHANGES = 8


def create_plan(migration: Migration, counts: FloatArray | None = None) -> MigrationPlan:
    """Describe `migration`. With the old network's `counts`, the plan gives numbers of events."""
    old, new, renames = migration.old, migration.new, migration.get_renames()
    changes = []
    if list(renames) != [name for name in old.variables if name in renames]:
        changes.append(NetworkChange(None, "kept", "The variables are reordered."))
    for variable, (name, origin) in enumerate(zip(new.variables, migration.origins, strict=True)):
        if origin:
            changes += _describe_variable(migration, name, origin, counts)
        changes += _describe_family(migration, variable, renames)
    removal = "The variable is removed, with the counts of its CPD."
    changes += [NetworkChange(name, "discarded", removal, True) for name in old.variables if name not in renames]
    if not changes and old != new:
        changes.append(NetworkChange(None, "kept", "The settings are written differently, with the same meaning."))
    return MigrationPlan(changes, any(change.discards_counts for change in changes), RESTART_PRIOR_EVENTS)


def summarize_changes(migration: Migration) -> str:
    """Return the first differences on one line, for an error message."""
    changes = create_plan(migration).changes
    parts = [
        f"{f'{quote_text(change.variable)}: ' if change.variable else ''}{change.description}"
        for change in changes[:_MAX_SUMMARIZED_CHANGES]
    ]
    return " ".join(parts + [f"There are {len(changes) - len(parts):,} more."] * (len(changes) > len(parts)))


def _describe_variable(
    migration: Migration, name: str, origin: Origin, counts: FloatArray | None
) -> Iterator[NetworkChange]:
    old, new = migration.old, migration.new
    old_name = old.variables[origin.variable]
    old_settings, settings = old.settings.get(old_name, NO_SETTINGS), new.settings.get(name, NO_SETTINGS)
    if old_name != name:
        yield NetworkChange(name, "kept", f"It is renamed from {quote_text(old_name)}.")
    old_values = old_settings.get_values() | {"column": get_column(old, old_name)}
    values = settings.get_values() | {"column": get_column(new, name)}
    for key in old_values | values if old_settings != settings else ():
        if old_values.get(key) != values.get(key):
            before, after = (quote_text(one[key]) if key in one else "none" for one in (old_values, values))
            description = f"The setting {key!r} changes from {before} to {after}."
            yield NetworkChange(name, "kept" if origin.is_continued else "restarted", description)
    if origin.is_continued:
        yield from _describe_states(migration, name, origin, counts)
    elif old.states[old_name] != new.states[name]:
        before, after = format_names(old.states[old_name]), format_names(new.states[name])
        yield NetworkChange(name, "restarted", f"The states {before} become {after}, which divide the events anew.")


def _describe_states(
    migration: Migration, name: str, origin: Origin, counts: FloatArray | None
) -> Iterator[NetworkChange]:
    old, old_name = migration.old, migration.old.variables[origin.variable]
    old_states, states = old.states[old_name], migration.new.states[name]

    def describe_events(state: str) -> str:
        if counts is None:
            return "the earlier events"
        return f"the {get_cpd_rows(old, counts, origin.variable)[:, old_states.index(state)].sum():,.0f} earlier events"

    codes = [targets[0] for targets in origin.targets if targets]
    source_counts = Counter(codes)
    for state, targets in zip(old_states, origin.targets, strict=True):
        subject = f"The state {quote_text(state)}"
        if not targets:
            description = f"{subject} is removed, and {describe_events(state)} in it leave every family with {name!r}."
            yield NetworkChange(name, "discarded", description, True)
        elif (target := states[targets[0]]) != state and source_counts[targets[0]] > 1:
            yield NetworkChange(name, "summed", f"{subject} is merged into {quote_text(target)}.")
        elif target != state:
            yield NetworkChange(name, "kept", f"{subject} becomes {quote_text(target)}.")
    if added_states := [state for code, state in enumerate(states) if code not in source_counts]:
        description = f"The state{'s' * (len(added_states) > 1)} {format_names(added_states)} "
        description += f"{'are' if len(added_states) > 1 else 'is'} added."
        if other := old.settings.get(old_name, NO_SETTINGS).other:
            description += f" None of {describe_events(other)} in the `other` state {quote_text(other)} is moved."
        yield NetworkChange(name, "kept", f"{description} Rows that were rejected earlier stay uncounted.")
    if len(codes) == len(source_counts) and codes != sorted(codes):
        yield NetworkChange(name, "kept", "The states are reordered.")


def _describe_family(migration: Migration, variable: int, renames: dict[str, str]) -> Iterator[NetworkChange]:
    old, new = migration.old, migration.new
    name, origin, source = new.variables[variable], migration.origins[variable], migration.source_families[variable]
    parents = new.parents[name]
    if origin is None:
        description = f"The variable is added{f', with the parents {format_names(parents)}' if parents else ''}."
        yield NetworkChange(name, "restarted", f"{description} Its CPD starts from a uniform prior.")
        return
    old_parents = old.parents[old.variables[origin.variable]]
    kept_parents = [renames[parent] for parent in old_parents if renames.get(parent) in parents]
    differences = {
        "gains": [parent for parent in parents if parent not in kept_parents],
        "loses": [parent for parent in old_parents if renames.get(parent) not in parents],
        "has the changed": [
            new.variables[parent]
            for parent in new.parent_indices[variable]
            if (parent_origin := migration.origins[parent]) and not parent_origin.is_continued
        ],
    }
    phrases = [
        f"{verb} {'' if ' ' in verb else 'the '}parent{'s' * (len(names) > 1)} {format_names(names)}"
        for verb, names in differences.items()
        if names
    ]
    description = f"It {', and '.join(phrases)}. " if phrases else ""
    if source is None:
        description += "Its counts are discarded, and its CPD starts again with the old model as its prior."
        yield NetworkChange(name, "restarted", description, True)
    elif phrases:
        description += f"Its counts come from the family of {quote_text(old.variables[source])}."
        yield NetworkChange(name, "summed", description)
    elif tuple(kept_parents) != parents:
        yield NetworkChange(name, "kept", "The parents are reordered.")
