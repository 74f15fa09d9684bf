import json
import random
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from streambn import Estimator, Network, VariableSettings
from streambn.cli.network.diff import run_diff
from streambn.errors import NetworkError, ParameterError
from streambn.networks.migration.conversion import deserialize_migration, serialize_migration
from streambn.networks.migration.matching import create_migration
from streambn.networks.migration.plan import create_plan
from tests.networks.migrations import Definition, draw_row, find_first_versions


def fit_rows(definition, rows):
    estimator = Estimator(definition.create_network())
    estimator.add_events([{name: definition.find_state(name, row) for name in definition.variables} for row in rows])
    return estimator.get_counts().cell_counts


def test_converted_families_equal_a_fit_on_all_events_and_restarted_ones_a_fit_on_later_events():
    effects = Counter()
    for seed in range(300):
        rng = random.Random(seed)
        old = Definition(rng)
        new = old.draw_successor(rng)
        earlier_rows, later_rows = ([draw_row(rng) for _ in range(30)] for _ in range(2))
        migration = create_migration(old.create_network(), new.create_network(), new.renames)
        migration = deserialize_migration(migration.old, serialize_migration(migration))
        later_counts, all_counts = fit_rows(new, later_rows), fit_rows(new, earlier_rows + later_rows)
        counts = migration.convert_cells(fit_rows(old, earlier_rows)) + later_counts
        changes = create_plan(migration).changes
        effects.update(change.effect for change in changes)
        restarted_names = {change.variable for change in changes if change.effect == "restarted"}
        assert changes or migration.old == migration.new, seed
        for index, (name, first_version) in enumerate(find_first_versions([old, new]).items()):
            cells = migration.new.select_cells([index])
            assert (counts[cells] == (later_counts if first_version else all_counts)[cells]).all(), seed
            assert (name in restarted_names) == bool(first_version), seed
    assert min(effects[effect] for effect in ("kept", "summed", "restarted", "discarded")) > 30


def create_network(states, **settings):
    return Network({"x": states.split()}, settings={"x": VariableSettings(**settings)})


BINS = create_network("[0,5) [5,10) [10,inf)")
LETTERS = create_network("a b rest", other="rest")


@pytest.mark.parametrize(
    ("old", "new", "renames", "expected_counts", "discards_counts"),
    [
        (BINS, create_network("[0,10) [10,inf)"), [], [3, 4], False),
        (BINS, create_network("(-inf,0) [0,5) [5,10) [10,inf)"), [], [0, 1, 2, 4], False),
        (BINS, create_network("[0,2) [2,5) [5,10) [10,inf)"), [], [0, 0, 0, 0], True),
        (BINS, create_network("0 [0,5) [5,10) [10,inf)"), [], [0, 0, 0, 0], True),
        (BINS, create_network("[0,6) [6,10) [10,inf)"), ["x:[0,5)=[0,6)", "x:[5,10)=[6,10)"], [0, 0, 0], True),
        (BINS, create_network("[0,5) [5,10) [10,20)"), [], [0, 0, 0], True),
        (BINS, create_network("low [5,10) [10,inf)"), ["x:[0,5)=low"], [1, 2, 4], False),
        (LETTERS, create_network("a rest", other="rest"), [], [1, 6], False),
        (LETTERS, create_network("a rest"), [], [1, 4], True),
        (LETTERS, create_network("B A c rest", other="rest"), [], [2, 1, 0, 4], False),
        (LETTERS, create_network("a b others", other="others"), [], [1, 2, 4], False),
        (LETTERS, create_network("a b rest", other="a"), [], [0, 0, 0], True),
        (LETTERS, create_network("a b rest", other="rest", column="y"), [], [0, 0, 0], True),
        (create_network("a b c", missing="c"), create_network("a b c"), [], [0, 0, 0], True),
        (create_network("a b c"), create_network("a b c none", missing="none"), [], [1, 2, 4, 0], False),
        (create_network("1 2 3", extract="hour"), create_network("1 2 3", extract="month"), [], [0, 0, 0], True),
        (create_network("a:b c=d e"), create_network("e f=g"), ["x:a:b=f=g", "x:c=d=e"], [6, 1], False),
    ],
)
def test_changes_of_states_and_settings(old, new, renames, expected_counts, discards_counts):
    migration = create_migration(old, new, renames)
    assert migration.convert_cells(np.array([1, 2, 4])).tolist() == expected_counts
    assert create_plan(migration).discards_counts == discards_counts


def test_networks_with_different_fingerprints_have_a_change():
    [change] = create_plan(create_migration(create_network("a b"), create_network("a b", column="x"))).changes
    assert change.effect == "kept"


def test_plan_gives_the_events_in_the_other_state():
    migration = create_migration(LETTERS, create_network("a b c rest", other="rest"))
    [change] = create_plan(migration, np.array([1.0, 2.0, 4000.0])).changes
    assert "4,000 earlier events in the `other` state 'rest'" in change.description
    assert "rejected earlier stay uncounted" in change.description


@pytest.mark.parametrize(
    ("renames", "message"),
    [
        (["x"], "Write OLD=NEW"),
        (["y=x"], "old network has no variable 'y'"),
        (["x:a=rst"], "new network has no state of 'x' named 'rst'. Did you mean 'rest'"),
        (["x:a=b", "x:a=rest"], "a second time"),
    ],
)
def test_invalid_renames_are_refused(renames, message):
    with pytest.raises(ParameterError, match=message):
        create_migration(LETTERS, LETTERS, renames)


def test_migration_from_another_network_is_refused():
    with pytest.raises(NetworkError, match="does not match"):
        deserialize_migration(create_network("a b"), serialize_migration(create_migration(LETTERS, LETTERS)))


def test_diff_command_lists_the_changes():
    assert "the same variables" in CliRunner().invoke(run_diff, ["asia", "asia"]).output
    plan = json.loads(CliRunner().invoke(run_diff, ["asia", "cancer", "--rename", "smoke=Smoker", "--json"]).output)
    assert plan["discards_counts"]
    assert plan["changes"][1]["description"] == "It is renamed from 'smoke'."
