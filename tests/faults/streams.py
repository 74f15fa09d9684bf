"""The simulated events, and their true counts."""

from dataclasses import dataclass, field

from streambn import Network

NETWORK = Network({"rain": ["0", "1"], "traffic": ["0", "1"]}, edges=[("rain", "traffic")])
CELLS = range(NETWORK.cell_count)


@dataclass(frozen=True, eq=False)
class Batch:
    """Batches compare by identity, so two with equal counts are different events."""

    counts: tuple
    event_count: int


@dataclass(frozen=True)
class Stream:
    """The batches that a state directory and its ancestors have counted, in order."""

    batches: tuple = ()
    counts: tuple = (0,) * len(CELLS)
    event_count: int = 0
    # When each batch was counted.
    count_times: tuple = field(default=(), compare=False)

    def append_batch(self, batch, now):
        counts = sum_counts([self.counts, batch.counts])
        return Stream((*self.batches, batch), counts, self.event_count + batch.event_count, (*self.count_times, now))

    def starts_with(self, prefix):
        return self.batches[: len(prefix.batches)] == prefix.batches


def sum_counts(count_vectors):
    return tuple(map(sum, zip((0,) * len(CELLS), *count_vectors, strict=True)))


def draw_batch(rng):
    """Return a non-empty batch. Large ones raise the budgets, and small ones then earn levels."""
    scale = rng.choice([2, 2, 2, 4, 30, 300])
    joint_counts = [rng.randrange(scale) for _ in range(4)]
    joint_counts[rng.randrange(4)] += 1
    return Batch((sum(joint_counts[:2]), sum(joint_counts[2:]), *joint_counts), sum(joint_counts))


def compute_probability(counts, rain, traffic):
    """Return the MLE of a joint event, or of `rain` if `traffic` is None. A row without data is uniform."""
    probability = 1.0
    for row_start, state in ((0, rain), (2 + 2 * rain, traffic))[: 1 if traffic is None else 2]:
        row_total = counts[row_start] + counts[row_start + 1]
        probability *= counts[row_start + state] / row_total if row_total else 0.5
    return probability
