"""What lets a source that was written for an earlier network be read with the current one."""

from dataclasses import replace

from msgspec import Struct

from streambn.networks.migration.conversion import Migration
from streambn.networks.migration.matching import get_column
from streambn.tables.read_options import NO_FORMER_NAMES, FormerNames, ReadOptions
from streambn.tables.values import fold_name


class SourceRules(Struct, frozen=True):
    """The effect of all migrations so far.

    Attributes:
        optional_variables: Those whose column an earlier network did not read.
        former_variables: The current name of each renamed variable, or None for a removed one, by folded name.
    """

    former_names: FormerNames = NO_FORMER_NAMES
    optional_variables: tuple[str, ...] = ()
    former_variables: dict[str, str | None] = {}

    def add_migration(self, migration: Migration) -> "SourceRules":
        old, new, renames = migration.old, migration.new, migration.get_renames()
        columns, states, optional_variables = {}, {}, []
        kept_columns = {(name, get_column(old, old_name)) for old_name, name in renames.items()}
        # A column that another variable has taken over no longer has its former meaning.
        taken_columns = {
            column for name in new.variables if (name, column := get_column(new, name)) not in kept_columns
        }
        for name, origin in zip(new.variables, migration.origins, strict=True):
            if origin is None:
                optional_variables.append(name)
                continue
            old_name = old.variables[origin.variable]
            old_column = get_column(old, old_name)
            is_same_column = old_column == get_column(new, name)
            if origin.is_continued or is_same_column:
                names = [old_column, *self.former_names.columns.get(old_name, ())]
                columns[name] = [
                    column for column in names if column not in taken_columns and column != get_column(new, name)
                ]
            if old_name in self.optional_variables or not (is_same_column or old_column in columns.get(name, ())):
                optional_variables.append(name)
            targets = dict(zip(old.states[old_name], origin.targets, strict=True))
            states[name] = origin.renamed_states | {
                token: new.states[name][targets[state][0]]
                for token, state in self.former_names.states.get(old_name, {}).items()
                if len(targets[state]) == 1 and token not in targets
            }
        former_variables = {key: name and renames.get(name) for key, name in self.former_variables.items()}
        former_variables |= {fold_name(name): renames.get(name) for name in old.variables}
        current_keys = set(map(fold_name, new.variables))
        return SourceRules(
            FormerNames(
                {name: names for name, names in columns.items() if names},
                {name: names for name, names in states.items() if names},
            ),
            tuple(optional_variables),
            {key: name for key, name in former_variables.items() if key not in current_keys},
        )

    def convert_options(self, options: ReadOptions) -> ReadOptions:
        """Return `options` for the current network. `unobserved` may name the variables of any version."""
        names = (self.former_variables.get(fold_name(str(name)), name) for name in options.unobserved)
        return replace(
            options,
            unobserved=tuple(name for name in names if name is not None),
            optional_variables=self.optional_variables,
            former_names=self.former_names,
        )
