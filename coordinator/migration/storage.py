"""A lineage in a state directory."""

import numpy as np
from msgspec import Struct

from streambn.coordinator.history.store import Directory
from streambn.coordinator.migration.lineage import Lineage, Restart
from streambn.errors import StorageError
from streambn.networks.migration.conversion import deserialize_migrations
from streambn.networks.migration.matching import create_migration
from streambn.networks.migration.plan import summarize_changes
from streambn.networks.network import Network
from streambn.networks.serialization import decompress_network, deserialize_cpds, serialize_cpds
from streambn.storage import Change


class _StoredLineage(Struct):
    root: bytes
    migrations: tuple[bytes, ...]
    restarts: tuple[Restart | None, ...]
    prior: bytes | None
    file_cpds: bytes | None


def pack_lineage(lineage: Lineage) -> list[Change]:
    prior = None if lineage.prior is None else lineage.prior.astype("<f8").tobytes()
    file_cpds = None if lineage.file_cpds is None else serialize_cpds(lineage.file_cpds)
    stored = _StoredLineage(lineage.root_bytes, lineage.migration_bytes, lineage.restarts, prior, file_cpds)
    return [("lineage", "", stored), ("network", "fingerprint", lineage.networks[-1].fingerprint)]


def read_lineage(directory: Directory) -> Lineage | None:
    """Return None for a new directory, and for one of format 1, which has only its network's fingerprint."""
    if (stored := dict(directory.read_section("lineage", _StoredLineage)).get("")) is None:
        return None
    root = decompress_network(stored.root)
    migrations = deserialize_migrations(root, stored.migrations)
    network = migrations[-1].new if migrations else root
    prior = None if stored.prior is None else np.frombuffer(stored.prior, "<f8").astype(np.float64)
    file_cpds = None if stored.file_cpds is None else deserialize_cpds(network, stored.file_cpds)
    return Lineage(root, tuple(migrations), stored.restarts, prior, file_cpds)


def create_mismatch_error(path: object, lineage: Lineage | None, network: Network) -> StorageError:
    differences = ": variables, states, parents or settings differ. "
    if lineage:
        differences = f". {summarize_changes(create_migration(lineage.networks[-1], network))} "
    return StorageError(
        f"The state directory {path} holds counts for another network{differences}To keep the counts, start with the "
        "earlier network and run `streambn network migrate NEW`. Otherwise choose a new `state_dir=`."
    )
