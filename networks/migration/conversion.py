"""The conversion of counts from one network to another. Sites, the coordinator and the history all use it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from streambn.errors import NetworkError
from streambn.networks.counts import Counts
from streambn.networks.network import IntArray, Network
from streambn.networks.serialization import compress_network, decompress_network

_Number = TypeVar("_Number", np.int64, np.float64)


class Origin(msgspec.Struct, frozen=True, array_like=True):
    """The old variable that a new one corresponds to.

    Attributes:
        variable: Its index in the old network.
        targets: For each old state, the codes of the new states that its events belong to. Without one they are
            discarded.
        is_continued: Whether the old state determines the new one, so that counts can be converted.
        renamed_states: The old states that were renamed explicitly, with their new names.
    """

    variable: int
    targets: tuple[tuple[int, ...], ...]
    is_continued: bool
    renamed_states: dict[str, str]


@dataclass(frozen=True, eq=False)
class Migration:
    """`origins` has an entry for each variable of `new`, which is None for an added one."""

    old: Network
    new: Network
    origins: tuple[Origin | None, ...]

    @cached_property
    def source_families(self) -> list[int | None]:
        """For each new variable, the old one whose family contains its own, or None if its family starts again."""
        containing_families: list[set[int]] = [set() for _ in self.old.variables]
        for child, family in enumerate(self.old.family_indices):
            for variable in family:
                containing_families[variable].add(child)
        sources: list[int | None] = []
        for family in self.new.family_indices:
            members = [origin.variable for v in family if (origin := self.origins[v]) and origin.is_continued]
            candidates = set.intersection(*(containing_families[v] for v in members)) if members else set()
            if len(members) < len(family) or not candidates:
                sources.append(None)
            elif members[-1] in candidates:
                sources.append(members[-1])
            else:
                # The smallest family has skipped the fewest incomplete events.
                sources.append(min(candidates, key=lambda child: (len(self.old.family_indices[child]), child)))
        return sources

    def convert_cells(self, values: NDArray[_Number]) -> NDArray[_Number]:
        """Return the new network's counts, given the old one's. The map is linear, so it converts weights too."""
        old_cells, new_cells = self._cell_pairs
        converted = np.zeros(self.new.cell_count, values.dtype)
        np.add.at(converted, new_cells, values[old_cells])
        return converted

    def convert_imputed_totals(self, totals: IntArray, new_counts: IntArray) -> IntArray:
        """Return the imputed part of each variable's `new_counts`, given the old variables' `totals`."""
        converted = np.array([0 if source is None else totals[source] for source in self.source_families], np.int64)
        return np.minimum(converted, np.add.reduceat(new_counts, self.new.cell_offsets[:-1]))

    def convert_counts(self, counts: Counts) -> Counts:
        """Convert the content of a count file. The prior is converted like the counts."""
        if counts.network != self.old:
            raise NetworkError("`counts=` has another network than the one that the migration starts from.")
        cell_counts = self.convert_cells(counts.cell_counts)
        imputed_totals = self.convert_imputed_totals(counts.imputed_totals, cell_counts)
        return Counts(
            self.new, counts.event_count, cell_counts, imputed_totals, self.convert_cells(counts.pseudo_counts)
        )

    def get_renames(self) -> dict[str, str]:
        """Return the new name of each old variable that remains."""
        pairs = zip(self.new.variables, self.origins, strict=True)
        return {self.old.variables[origin.variable]: name for name, origin in pairs if origin}

    @cached_property
    def _cell_pairs(self) -> tuple[IntArray, IntArray]:
        """Each old cell that is added to a new cell, and that cell."""
        old_cells, new_cells = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for child, source in enumerate(self.source_families):
            if source is None:
                continue
            old_family = self.old.family_indices[source]
            size = int(self.old.cell_offsets[source + 1] - self.old.cell_offsets[source])
            cells, indices, is_kept = np.arange(size), np.zeros(size, np.int64), np.ones(size, np.bool_)
            for variable in self.new.family_indices[child]:
                origin = self.origins[variable]
                assert origin is not None
                stride = np.prod(self.old.family_shapes[source][old_family.index(origin.variable) + 1 :], dtype=int)
                state_map = np.array([targets[0] if targets else -1 for targets in origin.targets])
                codes = state_map[cells // stride % len(state_map)]
                indices = indices * self.new.state_counts[variable] + codes
                is_kept &= codes >= 0
            old_cells.append(self.old.cell_offsets[source] + cells[is_kept])
            new_cells.append(self.new.cell_offsets[child] + indices[is_kept])
        return np.concatenate(old_cells), np.concatenate(new_cells)


def serialize_migration(migration: Migration) -> bytes:
    """Encode the new network and the origins, so that no receiver has to repeat the matching."""
    return msgspec.msgpack.encode((compress_network(migration.new), migration.origins))


def deserialize_migration(old: Network, data: bytes) -> Migration:
    """Decode the result of `serialize_migration`. Raise `NetworkError` or `LimitError` for any other input."""
    try:
        network_bytes, origins = msgspec.msgpack.decode(data, type=tuple[bytes, tuple[Origin | None, ...]])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NetworkError(f"The serialized migration is malformed: {error}.") from None
    new = decompress_network(network_bytes)

    def is_valid(name: str, origin: Origin) -> bool:
        return (
            0 <= origin.variable < old.variable_count
            and len(origin.targets) == old.state_counts[origin.variable]
            and all(0 <= code < len(new.states[name]) for codes in origin.targets for code in codes)
            and set(origin.renamed_states.values()) <= set(new.states[name])
        )

    pairs = zip(new.variables, origins, strict=False)
    if len(origins) != new.variable_count or not all(is_valid(name, origin) for name, origin in pairs if origin):
        raise NetworkError("The serialized migration does not match its networks.")
    return Migration(old, new, origins)


def deserialize_migrations(network: Network, chain: Iterable[bytes]) -> list[Migration]:
    """Decode consecutive migrations, the first of which starts from `network`."""
    migrations: list[Migration] = []
    for data in chain:
        migrations.append(deserialize_migration(migrations[-1].new if migrations else network, data))
    return migrations


def compute_version_id(previous_id: str, migration: Migration) -> str:
    """Identify a network together with the migrations that led to it. The first version's id is its fingerprint.

    A fingerprint alone would not do: a change and its reversal can restart families.
    """
    return hashlib.sha256(
        msgspec.msgpack.encode((previous_id, migration.new.fingerprint, migration.origins))
    ).hexdigest()[:32]
