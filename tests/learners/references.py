"""Centralised learners written from their definitions, and generators of tables and their splits."""

import math
from collections import Counter, defaultdict

from hypothesis import strategies as st

from streambn.learners.schema.definition import NumericColumn

_CELL_STRATEGIES = [
    st.sampled_from(["red", "Red ", "green", "blue", None]),
    st.sampled_from(["1", "1.0", "2", "more", "?"]),
    st.sampled_from([0, 1, 2, 3, None]),
    st.floats(-1e6, 1e6).map(lambda number: round(number, 3)),
    st.sampled_from([0.0, 0.0, 1e-3, 0.25, 7.5, 1e12, None]),
]


@st.composite
def generate_tables(draw):
    """Return a dict of columns. The first row has every value, so each table is trainable."""
    row_count = draw(st.integers(0, 40))
    strategies = draw(st.lists(st.sampled_from(_CELL_STRATEGIES), min_size=1, max_size=4))
    table = {
        f"c{index}": [1, *draw(st.lists(strategy, min_size=row_count, max_size=row_count))]
        for index, strategy in enumerate(strategies)
    }
    labels = st.sampled_from(["a", "b", "c", "B", None])
    return table | {"y": ["a", *draw(st.lists(labels, min_size=row_count, max_size=row_count))]}


def select_cells(table, names, rows):
    return {name: [table[name][row] for row in rows] for name in names}


def draw_horizontal_split(data, table):
    """Return fragments, possibly empty or of one class, each with its own order of columns."""
    rows = data.draw(st.permutations(range(len(table["y"]))))
    if data.draw(st.booleans()):
        owners = [ord((table["y"][row] or "z").lower()) % 4 for row in rows]
    else:
        owners = data.draw(st.lists(st.integers(0, 3), min_size=len(rows), max_size=len(rows)))
    row_lists = [[row for row, owner in zip(rows, owners, strict=True) if owner == index] for index in range(5)]
    return [select_cells(table, data.draw(st.permutations(list(table))), rows) for rows in row_lists]


def draw_vertical_split(data, table):
    """Return fragments with an id column, each with its own order of rows. At least one has the target."""
    row_count = len(table["y"])
    owners = {name: data.draw(st.integers(0, 2)) for name in table}
    fragments = []
    for index in range(3):
        names = [name for name in table if owners[name] == index or (name == "y" and data.draw(st.booleans()))]
        rows = data.draw(st.permutations(range(row_count)))
        fragments.append(
            select_cells(table, names, rows) | {"id": [(row, float(row), f" {row}")[index] for row in rows]}
        )
    return fragments


def compute_entropy(groups):
    """Return the class entropy in bits, given which of the lists of (codes, label) a row is in."""
    bits = -sum(
        count * math.log2(count / len(group)) for group in groups for count in Counter(y for _, y in group).values()
    )
    return round(bits / sum(map(len, groups)), 12)


def grow_tree(schema, rows):
    """Return ID3's tree as (class counts, (column, threshold), {branch: subtree})."""
    counts = Counter(label for _, label in rows)
    candidates = []
    for index, column in enumerate(schema.columns if len(counts) > 1 else ()):
        for threshold in range(column.state_count) if isinstance(column, NumericColumn) else [-1]:
            groups = defaultdict(list)
            for codes, label in rows:
                code = codes[index]
                groups[code + 1 if threshold < 0 or code < 0 else 1 + (code > threshold)].append((codes, label))
            if len(groups) > 1 and (threshold < 0 or 1 in groups):
                candidates.append((compute_entropy(groups.values()), (index, threshold), groups))
    _, test, groups = min(candidates, key=lambda candidate: candidate[:2], default=(0, (-1, -1), {}))
    return dict(counts), test, {branch: grow_tree(schema, group) for branch, group in groups.items()}


def convert_tree(tree, node=0):
    """Return `TreeParameters` in the form of `grow_tree`."""
    counts = {label: count for label, count in enumerate(tree.class_counts[node].tolist()) if count}
    children = {tree.branches[child]: convert_tree(tree, child) for child in (tree.parents == node).nonzero()[0]}
    return counts, (tree.columns[node], tree.thresholds[node]), children
