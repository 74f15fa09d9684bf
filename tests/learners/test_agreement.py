import math
import struct
import zlib

import numpy as np
import pytest

from streambn.errors import ParameterError
from streambn.learners.errors import SchemaError, TrainingError
from streambn.learners.in_process import InProcessChannel, build_fragments
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.registry import create_learner
from streambn.learners.schema.conversion import convert_table
from streambn.learners.table_options import TableOptions
from streambn.learners.training import run_training, train_classifier

LABELS = [0, 1] * 100
NAMES = [f"patient-{index}" for index in range(200)]
SALARIES = np.random.default_rng(0).lognormal(10, 1, 200)


class RecordingChannel(InProcessChannel):
    """Workers without --allow-rows. `replies` has all that they sent, decompressed."""

    def __init__(self, tables):
        super().__init__(list(map(convert_table, tables)), allow_rows=False)
        self.replies, self.sizes = b"", [0, 0]

    def exchange_payloads(self, payloads):
        replies = super().exchange_payloads(payloads)
        self.replies += b"".join(zlib.decompress(reply[1:]) if reply[0] else reply for reply in replies.values())
        self.sizes = [
            size + len(b"".join(side.values())) for size, side in zip(self.sizes, (replies, payloads), strict=True)
        ]
        return replies

    def train_model(self, algorithm="naive-bayes", target="y", **options):
        rounds = Rounds(self, list(self.sessions))
        return run_training(rounds, create_learner(algorithm, {}), TableOptions(target, **options))


def get_column(values, **options):
    return build_fragments([{"a": values, "y": [0] * len(values)}], "y", **options)[0].columns[0]


def test_spellings_and_column_order_may_differ_between_sites():
    first = {"Size": ["1", "2", "more"], "colour": ["Red", "none", "?"], "y": ["Yes", "no", "no"]}
    second = {"Y": [" yes"], "COLOUR": ["red "], " size": [1.0]}
    schema, fragments = build_fragments([first, second], "y")
    assert [column.values for column in schema.columns] == [("none", "Red"), ("1", "2", "more")]
    assert schema.classes == ("no", "Yes")
    assert fragments[1].codes.tolist() == fragments[0].codes[:1].tolist()


def test_statistics_are_accurate_far_from_zero():
    numbers = 1.7e9 + np.random.default_rng(0).normal(0, 0.01, 1000)
    column = get_column(numbers)
    assert column.mean == math.fsum(numbers) / 1000
    assert column.standard_deviation == pytest.approx(numbers.std(), rel=1e-6)
    assert get_column([0.1] * 7).standard_deviation == 0


@pytest.mark.parametrize("sigma", [0.1, 1, 6])
def test_bins_have_similar_counts_despite_heavy_tails(sigma):
    numbers = np.random.default_rng(0).lognormal(0, sigma, 8000)
    counts = np.bincount(np.searchsorted(get_column(numbers, bins=8).edges, numbers, side="right"))
    assert len(counts) == 8
    assert 400 < counts.min() <= counts.max() < 1800


def test_each_of_few_numbers_has_its_own_bin():
    lower_edge, upper_edge = get_column([0] * 5000 + [1, -1]).edges
    assert -1 < lower_edge <= 0 < upper_edge <= 1
    assert get_column([0, 2, 4, 5, 6, 8] * 3).state_count == 6


def test_replies_hold_no_number_or_identifier_of_a_row():
    table = {"name": NAMES, "salary": SALARIES, "row_id": range(10**6, 10**6 + 200), "y": LABELS}
    table["doctor_id"] = NAMES[:50] * 4
    channel = RecordingChannel([table])
    report = channel.train_model().report
    assert sorted(report.left_out) == ["doctor_id", "name", "row_id"]
    assert b"patient" not in channel.replies
    for salary in SALARIES.tolist():
        assert not any(form in channel.replies for form in (struct.pack(">d", salary), struct.pack("<d", salary)))
        assert str(salary)[:8].encode() not in channel.replies
    assert [report.bytes_up, report.bytes_down] == channel.sizes


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ([{"name": NAMES[:30], "y": LABELS[:30]}], {"categorical": ["name"]}, "identify rows"),
        ([{"salary": SALARIES, "y": LABELS}], {"categorical": ["salary"]}, "identify rows"),
        ([{"a": ["x"], "y": [0]}], {}, "under 3 rows"),
        ([{"a": [123.5, None, None], "y": [0, 1, 0]}], {}, "under 3 numbers"),
        ([{"id": NAMES, "y": LABELS}, {"id": NAMES, "a": LABELS}], {"id_column": "id"}, "each row's label"),
        ([{"id": NAMES, "a": LABELS, "y": LABELS}], {"id_column": "id", "algorithm": "decision-tree"}, "row-level"),
        ([{"a": LABELS, "y": LABELS}], {"algorithm": "decision-tree"}, "row-level"),
        ([{"name": NAMES[:10], "y": LABELS[:10]}], {}, "identify rows"),
        ([{"name": NAMES[:5] + [None] * 195, "y": LABELS}], {}, "identify rows"),
        ([{"a": LABELS, "y": [2, *LABELS[1:]]}], {}, "a class .* under 3 rows"),
        ([{"a": LABELS, "y": [2, 2, *LABELS[2:]]}], {"algorithm": "avt-naive-bayes"}, "a class .* under 3 rows"),
    ],
)
def test_disclosure_requires_allow_rows(tables, options, message):
    channel = RecordingChannel(tables)
    with pytest.raises(TrainingError, match=f"{message}.*allow_rows=True"):
        channel.train_model(**options)
    assert b"patient" not in channel.replies


@pytest.mark.parametrize(
    ("algorithm", "table", "options", "expected_count"),
    [
        ("naive-bayes", {"a": LABELS, "y": LABELS}, {}, 0),
        ("naive-bayes", {"a": LABELS, "y": [2, 3, 3, *LABELS[3:]]}, {}, 3),
        ("naive-bayes", {"a": [123.5] + [None] * 199, "y": LABELS}, {}, 1),
        ("naive-bayes", {"name": NAMES[:30], "y": LABELS[:30]}, {"categorical": ["name"]}, 30),
        ("avt-naive-bayes", {"a": LABELS, "y": LABELS}, {}, 0),
        ("decision-tree", {"a": LABELS, "y": LABELS}, {}, 0),
        # The node a = p has a single row of class 1.
        ("decision-tree", {"a": list("p" * 9 + "q" * 8), "b": list("st" * 8 + "s"), "y": [0] * 8 + [1] * 9}, {}, 1),
        # The root's counts minus those of the node a = p leave the only row of the leaf a = q.
        ("decision-tree", {"a": list("p" * 8 + "q"), "b": list("s" * 9), "y": [0, 1] * 4 + [1]}, {}, 1),
    ],
)
def test_rows_sent_counts_rows_that_statistics_isolate(algorithm, table, options, expected_count):
    assert train_classifier(algorithm, table, "y", **options).report.rows_sent == expected_count


def test_gain_of_a_group_with_one_row_is_a_disclosure(tmp_path):
    (tmp_path / "a.toml").write_text('[a]\ncommon = ["p", "q"]\nrare = ["r", "s"]\n')
    table = {"a": ["p"] * 100 + ["q"] * 99 + ["r"], "y": [0] * 100 + [1] * 100}
    tables = [table, {"a": ["r", "s"] * 100, "y": [0] * 200}]
    assert train_classifier("avt-naive-bayes", tables, "y", taxonomies=str(tmp_path / "a.toml")).report.rows_sent == 1


def test_names_with_several_rows_each_are_left_out():
    model = train_classifier("naive-bayes", {"name": NAMES * 4, "a": LABELS * 4, "y": LABELS * 4}, "y")
    assert list(model.report.left_out) == ["name"]


def test_vertical_naive_bayes_sends_no_row_if_all_tables_have_the_target():
    channel = RecordingChannel([{"id": NAMES, name: LABELS, "y": LABELS} for name in "ab"])
    assert channel.train_model(id_column="id").report.rows_sent == 0
    assert b"patient" not in channel.replies


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ([{"a": [1], "b": [1], "y": [0]}, {"a": [1], "y": [0]}], {}, "'1' lacks 'b', which '0' has"),
        ([{"a": [1], "y": [0]}, {"a": [1], "z": [0]}], {}, "Worker '1'.*no column 'y'"),
        ([{"a": SALARIES, "y": LABELS}, {"a": ["12 kg"], "y": [0]}], {}, "'a' looks numeric, but the worker '1'"),
        ([{"a": [f"{salary:,.2f}" for salary in SALARIES], "y": LABELS}], {}, "without units or digit grouping"),
        ([{"a": [1], "A": [2], "y": [0]}], {}, "Several columns are named"),
        ([{"a": [1], "y": [0]}], {"exclude": ["b"]}, "No worker has the column 'b'"),
        ([{"a": [None], "y": [0]}], {}, "no usable column"),
        ([{"a": LABELS, "y": SALARIES}], {}, "looks like a measurement"),
        ([{"id": [1, 2], "y": [0, 1]}, {"id": [1, 3], "a": [0, 1]}], {"id_column": "id"}, "different ids"),
        ([{"id": [1, 2, 1.0], "a": [0] * 3, "y": [0] * 3}], {"id_column": "id"}, "Rows 1 and 3 have the same id '1'"),
        ([{"id": [1, None], "a": [0, 1], "y": [0, 1]}], {"id_column": "id"}, "empty in 1 of 2 rows"),
        ([{"id": [1], "y": [0]}, {"id": [1], "a": [0], "y": [1]}], {"id_column": "id"}, "different values"),
        ([{"id": [1], "a": [0], "y": [0]}, {"id": [1], "a": [0]}], {"id_column": "id"}, "both have the column 'a'"),
        ([{"id": [1], "a": [0]}], {"id_column": "id"}, "No worker has the target"),
    ],
)
def test_disagreement_names_its_cause(tables, options, message):
    with pytest.raises(SchemaError, match=message):
        train_classifier("naive-bayes", tables, "y", **options)


def test_exclude_resolves_a_disagreement():
    tables = [{"a": ["x"], "b": [1], "y": [0]}, {"a": ["z"], "y": [1]}]
    assert [column.name for column in train_classifier("naive-bayes", tables, "y", exclude="B").schema.columns] == ["a"]


def test_tables_without_labels_are_refused():
    with pytest.raises(TrainingError, match="No worker has a row"):
        train_classifier("naive-bayes", [{"a": [1], "y": [None]}, {}], "y")


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        ("naive_bayes", {}, "Did you mean 'naive-bayes'"),
        ("decision-tree", {"max_dept": 1}, "Did you mean 'max_depth'"),
        ("decision-tree", {"max_depth": 0}, "max_depth=.*>= 1"),
        ("naive-bayes", {"alpha": math.nan}, "alpha="),
        ("naive-bayes", {"bins": 1}, "bins="),
        ("knn", {"id_column": "id"}, "does not accept `id_column=`"),
    ],
)
def test_invalid_options_are_refused(algorithm, options, message):
    with pytest.raises(ParameterError, match=message):
        train_classifier(algorithm, {"a": [1], "y": [0]}, "y", **options)
