import csv
import io
import json
import random
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streambn.errors import SourceError
from streambn.networks.network import Network
from streambn.tables import text_reader
from streambn.tables.csv import lines
from streambn.tables.sources import text
from tests.events.reference import HEADER, NETWORK, Store, count_reference, draw_events, format_rows

DRY = {"rain": "no", "traffic": "light", "delay": "[0,10)"}
WET = {"rain": "yes", "traffic": "heavy", "delay": "[10,60)"}


def read_text(content, chunk_size=text.CHUNK_SIZE, network=NETWORK, store=None, **options):
    with tempfile.TemporaryDirectory() as directory, mock.patch.object(text, "CHUNK_SIZE", chunk_size):
        path = Path(directory, "events.csv")
        path.write_bytes(content.encode(options.get("encoding", "utf-8")))
        return (store or Store(network)).read_sources(path, **options)


@given(
    events=st.lists(
        st.fixed_dictionaries(
            {name: st.sampled_from([*states, ""]) for name, states in NETWORK.states.items()}
            | {"id": st.just("7"), "note": st.text('ab ,;\t|"\n\0é', max_size=8)}
        ),
        max_size=12,
    ),
    columns=st.permutations([*NETWORK.variables, "id", "note"]),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "latin-1"]),
    chunk_size=st.sampled_from([1, 3, 50, 10_000]),
)
@settings(max_examples=120)
def test_reads_what_the_csv_module_writes(events, columns, delimiter, quoting, line_end, encoding, chunk_size):
    output = io.StringIO()
    writer = csv.DictWriter(output, columns, delimiter=delimiter, quoting=quoting, lineterminator=line_end)
    writer.writeheader()
    writer.writerows(events)
    store = read_text(output.getvalue(), chunk_size, encoding=encoding)
    assert store.rejected_rows == []
    store.assert_counts(events)


@pytest.mark.parametrize("seed", range(60))
def test_malformed_text_gives_one_result_for_every_chunk_size(seed):
    rng = random.Random(seed)
    pieces = ["no,light,3,x\n"] * 4 + [
        'yes,heavy,"[10,60)",',
        "no,light,3,",
        '"',
        '""',
        ",",
        "\n",
        "\r\n",
        "\r",
        " ",
        "x",
    ]
    content = "rain,traffic,delay,note\n" + "".join(rng.choices(pieces, k=40))
    stores = [read_text(content, chunk_size) for chunk_size in (2, 31, 10_000)]
    # With every line declared irregular, the parser handles each of them without its vectorised path.
    locate_fields = lines.locate_fields
    with mock.patch.object(lines, "locate_fields", lambda *arguments: (*locate_fields(*arguments)[:2], slice(None))):
        stores.append(read_text(content))
    results = [
        (s.event_count, s.counts.tolist(), [(r.line, r.record, r.reason) for r in s.rejected_rows]) for s in stores
    ]
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffrain,traffic,delay\r\nno,light,5\r\nyes,heavy,10",
        "rain,traffic,delay\rno,light,5\ryes,heavy,10\r",
        'On rain, 2027\n;;\nsep=;\n Rain ;"TRAFFIC";delay\nNO ; Light;5.5\n;;\n  \n"";"";""\n;;;;\nyes;heavy;1e1\n',
        'rain, traffic, delay\nno, "light", "[0,10)"\nyes, heavy, "[10,60)" \n',
        'Title\nrain,traffic,delay\nno,light,5\nTitle\n\ufeff"rain",Traffic,delay\nyes,heavy,10\n',
        '"a\nnote",rain,traffic,delay\n5" disk,no,light,5\n"x\n\ny",yes,heavy,10\n',
        "RAIN,rain,traffic,delay,,\nx,no,light,5,,\nx,yes,heavy,10,,\n",
    ],
)
@pytest.mark.parametrize("chunk_size", [1, 10_000])
def test_ordinary_variations(content, chunk_size):
    store = read_text(content, chunk_size)
    assert store.rejected_rows == []
    store.assert_counts([DRY, WET])


def test_missing_values_and_a_state_named_none():
    store = read_text(HEADER + "NA,None,?\nno,,null\nn/a,N/A,NaN\n")
    store.assert_counts([{"traffic": "None"}, {"rain": "no"}, {}])


@pytest.mark.parametrize("chunk_size", [1, 10_000])
def test_invalid_rows_have_physical_line_numbers(chunk_size):
    content = (
        'Title\n\nrain,traffic,delay,note\nno,light,5,"a\nb"\n\nno,hevy,5,\nno,light\nyes,heavy,10,\nno,light,5,,\n'
    )
    store = read_text(content, chunk_size)
    store.assert_counts([DRY, WET])
    assert store.rejected_lines == [7, 8, 10]
    assert store.rejected_rows[0].record == "no,hevy,5,"
    for part in ("events.csv, line 7", "'traffic'", "'hevy'", "Did you mean 'heavy'", "'light'"):
        assert part in str(store.rejected_rows[0])
    assert "field count is 2" in store.rejected_rows[1].reason


@pytest.mark.parametrize(
    ("rows", "event_count"),
    [
        ('no,light,5,"open\nno,light,5,x\nno,light,5,x\n', 2),
        pytest.param('no,light,5,"open\n' + "no,light,5,x\n" * 100 + 'no,light,5,5"\n', 101, id="row limit"),
        ('no,"light,5,x\n"no","light","5","x"\n', 1),
        ('no,light,5,"open', 0),
    ],
)
@pytest.mark.parametrize("chunk_size", [1, 10_000])
def test_stray_quote_does_not_absorb_later_rows(rows, event_count, chunk_size):
    store = read_text("rain,traffic,delay,note\n" + rows, chunk_size)
    store.assert_counts([DRY] * event_count)
    assert store.rejected_lines == [2]
    assert "quote" in store.rejected_rows[0].reason


@pytest.mark.parametrize("note", ["Ship to:\nno, light, 5, x", "List:\nno,light,5,x\nthanks"])
@pytest.mark.parametrize("chunk_size", [1, 10_000])
def test_quoted_field_may_have_a_line_that_resembles_a_row(note, chunk_size):
    store = read_text(f'rain,traffic,delay,note\nyes,heavy,10,"{note}"\n', chunk_size)
    assert store.rejected_rows == []
    store.assert_counts([WET])


@pytest.mark.parametrize("row_count", [0, 1])
@pytest.mark.parametrize("chunk_size", [1, 10_000])
def test_ambiguous_record_is_rejected_as_a_whole(row_count, chunk_size):
    record = 'no,light,5,"open\n' + "no,light,5,x\n" * row_count + 'no,light,5,5"'
    store = read_text(f"rain,traffic,delay,note\n{record}\nyes,heavy,10,\n", chunk_size)
    store.assert_counts([WET])
    assert [(row.line, row.record) for row in store.rejected_rows] == [(2, record)]
    assert f"spans {row_count + 2} lines" in store.rejected_rows[0].reason


@pytest.mark.parametrize("name", ["events.jsonl", "events.txt"])
def test_long_first_json_line_is_an_invalid_row(name, tmp_path, monkeypatch):
    monkeypatch.setattr(text_reader, "MAX_RECORD_BYTES", 100)
    monkeypatch.setattr(text, "CHUNK_SIZE", 64)
    (tmp_path / name).write_text(f"{json.dumps({'note': 'x' * 500})}\n{json.dumps(WET)}\n")
    store = Store(is_tracking=True).read_sources(tmp_path / name).read_sources(tmp_path / name)
    store.assert_counts([WET])
    assert store.rejected_lines == [1]


@pytest.mark.parametrize("chunk_size", [7, 64])
def test_long_record_is_rejected_once(chunk_size, monkeypatch):
    monkeypatch.setattr(text_reader, "MAX_RECORD_BYTES", 100)
    store = read_text(f"{HEADER}no,light,5\n{'x' * 500}\nyes,heavy,10\nbad\n{'x' * 101}", chunk_size)
    store.assert_counts([DRY, WET])
    assert store.rejected_lines == [3, 5, 6]
    assert "limit of 100 bytes" in store.rejected_rows[0].reason


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("no,light,5\n" * 200, "has no header"),
        (
            "x\nrain,trafic,delay\nno,light,5\n",
            "line 2: There is no column for the variable 'traffic'.*'trafic'.*unobserved=",
        ),
        ("rain,traffic,delay,rain\n", "line 1: Variable 'rain' matches 2 columns"),
    ],
)
def test_header_errors(content, message):
    with pytest.raises(SourceError, match=message):
        read_text(content)


def test_reordered_header_stops_after_the_earlier_rows():
    store = Store()
    with pytest.raises(SourceError, match="line 3: This header has other columns"):
        read_text(HEADER + "no,light,5\ntraffic,rain,delay\nlight,no,5\n", store=store)
    store.assert_counts([DRY])


def test_unobserved_variable_needs_no_column():
    read_text("delay,rain\n5,no\n", unobserved=("Traffic",)).assert_counts([{"rain": "no", "delay": "[0,10)"}])


def test_many_states_with_common_prefixes():
    rng = random.Random(1)
    states = ["s" * length + str(index) for length in (0, 5, 6, 7, 14, 200) for index in range(60)]
    network = Network({"a": states, "b": states[::-1]})
    events = draw_events(rng, 5000, network)
    read_text("a,b\n" + format_rows(events), network=network).assert_counts(events)


def test_more_distinct_numbers_than_the_token_table_holds():
    numbers = [index / 200 for index in range(12_000)]
    store = read_text(HEADER + "".join(f"no,light,{number}\n" for number in numbers))
    assert store.counts.tolist() == count_reference([DRY] * 2000 + [DRY | {"delay": "[10,60)"}] * 10_000)


def test_batches_stay_small_when_every_row_is_invalid(tmp_path):
    path = tmp_path / "events.csv"
    path.write_text(HEADER + "maybe,light,5\n" * 40_000)
    batches = list(Store().create_batches([path]))
    assert [row.line for batch in batches for row in batch.rejected_rows] == list(range(2, 40_002))
    assert max(len(batch.rejected_rows) for batch in batches) < 30_000
