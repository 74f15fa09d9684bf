"""The true counts under each version of the network, from raw rows and without the production conversion."""

from dataclasses import dataclass

import numpy as np

from tests.networks.migrations import Definition, draw_row, find_first_versions


@dataclass(frozen=True, eq=False)
class Batch:
    """`rows` are (row, event count) pairs, which a site counted with the network `version` and added at `time`."""

    rows: list
    version: int
    time: float

    @property
    def event_count(self):
        return sum(count for _, count in self.rows)


def draw_rows(rng):
    """Large counts raise the budgets, and small ones then earn levels."""
    scale = rng.choice([1, 1, 3, 300])
    return [(draw_row(rng), rng.randint(1, scale)) for _ in range(rng.randint(1, 4))]


class Truth:
    """`definitions` has each version that the coordinator has committed."""

    def __init__(self, rng):
        self.definitions, self.networks, self._first_versions, self._counts = [], [], [], {}
        self.add_version(Definition(rng))

    @property
    def version(self):
        return len(self.definitions) - 1

    def add_version(self, definition):
        self.definitions.append(definition)
        self.networks.append(definition.create_network())
        self._first_versions.append(find_first_versions(self.definitions))

    def count_batch(self, batch, version):
        """A family has the batch unless it was restarted after the batch's version."""
        if (batch, version) not in self._counts:
            families = (
                self.definitions[version].count_family(name, batch.rows if batch.version >= first_version else [])
                for name, first_version in self._first_versions[version].items()
            )
            self._counts[batch, version] = np.array([count for family in families for count in family])
        return self._counts[batch, version]

    def count_batches(self, batches, version):
        return sum(
            (self.count_batch(one, version) for one in batches), np.zeros(self.networks[version].cell_count, int)
        )
