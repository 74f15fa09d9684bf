import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streambn.errors import EventError
from streambn.events.dictionary_batches import DictionaryBatchEncoder
from streambn.events.encoder import EventEncoder
from streambn.events.inputs import InputEncoder
from streambn.networks.network import Network
from streambn.tables.read_options import ReadOptions

NETWORK = Network({"a": ["x", "y", "z"], "b": ["z", "x"], "c": ["1"]})


def create_column(indices, dictionary, index_type="int8"):
    return pa.DictionaryArray.from_arrays(pa.array(indices, index_type), pa.array(dictionary, pa.string()))


@st.composite
def draw_table(draw):
    row_count, index_type = draw(st.integers(1, 9)), draw(st.sampled_from(["int8", "int32", "uint8"]))
    extra_tokens = draw(st.sampled_from([[], [], ["X"], [None], ["unknown"]]))
    columns = {}
    for name in draw(st.permutations(["a", "b", "c", *draw(st.sampled_from([[], ["extra"]]))])):
        tokens = st.sampled_from([*NETWORK.states.get(name, ["other"]), *extra_tokens])
        dictionary = draw(st.lists(tokens, min_size=1, max_size=4))
        choices = [*range(len(dictionary)), *[None] * (None in extra_tokens)]
        indices = draw(st.lists(st.sampled_from(choices), min_size=row_count, max_size=row_count))
        columns[name] = create_column(indices, dictionary, index_type)
    return pa.table(columns).slice(draw(st.integers(0, row_count - 1)))


def encode_events(encoder, events):
    try:
        return [row for codes in encoder.iterate_codes(events) for row in codes.tolist()]
    except EventError:
        return None


@given(st.lists(draw_table(), min_size=1, max_size=4), st.sampled_from([None, 1]))
def test_tables_encode_like_their_rows(tables, target):
    encoder = InputEncoder(EventEncoder(NETWORK, target=target), ReadOptions())
    for table in tables:
        assert encode_events(encoder, table) == encode_events(encoder, table.to_pylist())


@pytest.mark.parametrize(
    ("dictionary", "expected"), [(["z", "x", "unused"], [[0, -1, -1], [2, -1, -1]]), (["z", "X"], None)]
)
def test_only_exact_states_are_unified(dictionary, expected):
    batch = pa.record_batch({"a": create_column([1, 0], dictionary)})
    codes = DictionaryBatchEncoder(EventEncoder(NETWORK), batch.schema, {0: "a"}).encode_batch(batch)
    assert (codes if codes is None else codes.tolist()) == expected


def test_dictionaries_whose_union_overflows_the_index_type():
    columns = {"a": create_column([126], [*map(str, range(126)), "y"]), "b": create_column([0], ["x"])}
    table = pa.table(columns | {"c": create_column([0], ["1"])})
    assert encode_events(InputEncoder(EventEncoder(NETWORK), ReadOptions()), table) == [[1, 1, 0]]
