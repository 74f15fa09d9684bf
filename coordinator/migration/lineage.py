"""The versions of a coordinator's network, from the one that it first started with."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
from msgspec import Struct

from streambn.networks.migration.conversion import Migration, compute_version_id, serialize_migration
from streambn.networks.migration.priors import compute_restart_prior
from streambn.networks.network import FloatArray, Network
from streambn.networks.serialization import compress_network


class Restart(Struct, frozen=True):
    """When a family started again, and the events that the sites had reported by then."""

    time: datetime
    event_count: int


@dataclass(frozen=True, eq=False)
class Lineage:
    """Version 0 is `root`, and version n is the result of the first n `migrations`.

    Attributes:
        restarts: By current variable, for the families that lack the events before a migration.
        prior: The pseudo-counts of those families, or None before the first migration.
        file_cpds: The CPDs for `prior_events=`, if the last migration had any.
    """

    root: Network
    migrations: tuple[Migration, ...] = ()
    restarts: tuple[Restart | None, ...] = ()
    prior: FloatArray | None = None
    file_cpds: FloatArray | None = None

    @property
    def version(self) -> int:
        return len(self.migrations)

    @cached_property
    def networks(self) -> list[Network]:
        return [self.root, *(migration.new for migration in self.migrations)]

    @cached_property
    def version_ids(self) -> list[str]:
        ids = [self.root.fingerprint]
        for migration in self.migrations:
            ids.append(compute_version_id(ids[-1], migration))
        return ids

    @cached_property
    def root_bytes(self) -> bytes:
        return compress_network(self.root)

    @cached_property
    def migration_bytes(self) -> tuple[bytes, ...]:
        return tuple(map(serialize_migration, self.migrations))

    def find_version(self, fingerprint: str, version_id: str | None = None) -> int | None:
        """Return the version with this id, or else the latest with this fingerprint.

        An id is unknown if the state directory was replaced. Counts for an equal network are valid all the same.
        """
        versions = [version for version, network in enumerate(self.networks) if network.fingerprint == fingerprint]
        identified_versions = [version for version in versions if self.version_ids[version] == version_id]
        return max(identified_versions or versions, default=None)

    def add_migration(
        self, migration: Migration, restart: Restart, old_cpds: FloatArray, file_cpds: FloatArray | None
    ) -> "Lineage":
        old_restarts = self.restarts or (None,) * migration.old.variable_count
        restarts = tuple(restart if source is None else old_restarts[source] for source in migration.source_families)
        old_prior = np.zeros(migration.old.cell_count) if self.prior is None else self.prior
        prior = compute_restart_prior(migration, old_cpds, old_prior)
        return Lineage(self.root, (*self.migrations, migration), restarts, prior, file_cpds)
