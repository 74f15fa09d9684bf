"""The validation of a request to migrate. Nothing here changes the coordinator's state."""

from datetime import UTC, datetime
from typing import NamedTuple

from streambn.answers import MigrationPlan
from streambn.coordinator.migration.lineage import Restart
from streambn.coordinator.registry import Registry
from streambn.coordinator.settings import Settings
from streambn.errors import ParameterError, ProtocolError
from streambn.limits import MAX_MESSAGE_BYTES, MAX_SITE_CELLS, check_limit
from streambn.networks.cpds import compute_cpds
from streambn.networks.migration.matching import create_migration
from streambn.networks.migration.plan import create_plan, summarize_changes
from streambn.networks.migration.priors import project_cpds
from streambn.networks.serialization import decompress_network, deserialize_cpds
from streambn.protocol.requests import MigrateCall


class Decision(NamedTuple):
    """`settings` are those of the next version, or None if there is nothing to do."""

    plan: MigrationPlan
    settings: Settings | None = None
    is_repeated: bool = False


def review_migration(call: MigrateCall, settings: Settings, registry: Registry, wall_time: float) -> Decision:
    """Raise `StreambnError` to refuse `call`."""
    lineage, network = settings.lineage, decompress_network(call.network)
    if call.base_version not in (None, lineage.version):
        return _review_outdated_call(call, settings)
    try:
        migration = create_migration(settings.network, network, call.renames)
    except ParameterError:
        if not lineage.version or network != settings.network:
            raise
        # The renames may be those of the last migration, whose command is run again.
        create_migration(lineage.networks[-2], network, call.renames)
        migration = create_migration(network, network)
    plan = create_plan(migration, registry.counter.compute_unweighted_estimates())
    check_limit(len(registry.records) * network.cell_count, MAX_SITE_CELLS, "product of sites and cells")
    if call.base_version is None or not plan.changes:
        return Decision(plan)
    if plan.discards_counts and not call.may_discard:
        raise ProtocolError(
            f"The migration discards counts. {summarize_changes(migration)} Pass `yes=True` to confirm it.",
            "unconfirmed",
        )
    file_cpds = None if call.cpds is None else deserialize_cpds(network, call.cpds)
    if file_cpds is None and settings.prior_events and settings.file_cpds is not None:
        file_cpds = project_cpds(migration, settings.file_cpds)
    old_cpds = compute_cpds(settings.network, registry.counter.compute_estimates(), settings.pseudo_counts)
    restart = Restart(datetime.fromtimestamp(int(wall_time), UTC), registry.event_count)
    lineage = lineage.add_migration(migration, restart, old_cpds, file_cpds)
    size = len(lineage.root_bytes) + sum(map(len, lineage.migration_bytes))
    check_limit(size, MAX_MESSAGE_BYTES // 2, "size of all versions of the network in bytes")
    return Decision(plan, settings.follow_lineage(lineage, settings.lineage.version))


def _review_outdated_call(call: MigrateCall, settings: Settings) -> Decision:
    """A client repeats its request after a lost connection, and must then learn that it has succeeded."""
    lineage = settings.lineage
    if call.base_version == lineage.version - 1 and decompress_network(call.network) == settings.network:
        migration = create_migration(lineage.networks[-2], settings.network, call.renames)
        if migration.origins == lineage.migrations[-1].origins:
            return Decision(create_plan(migration), is_repeated=True)
    raise ProtocolError(
        f"The plan is for version {call.base_version} of the network, but the coordinator now has version "
        f"{lineage.version}. Review the migration again.",
        "outdated_plan",
    )
