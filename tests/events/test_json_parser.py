import json
import random

import pytest

from streambn.errors import SourceError
from streambn.networks.network import Network
from streambn.tables.sources import text
from tests.events.reference import Store, draw_events


@pytest.mark.parametrize("chunk_size", [5, 100_000])
@pytest.mark.parametrize("name", ["events.jsonl", "events.log"])
def test_sparse_objects_match_the_reference(tmp_path, monkeypatch, chunk_size, name):
    monkeypatch.setattr(text, "CHUNK_SIZE", chunk_size)
    rng = random.Random(1)
    events = [dict(rng.sample(list(event.items()), rng.randint(1, 3))) for event in draw_events(rng, 100)]
    lines = [json.dumps({key.upper(): value for key, value in event.items()} | {"other": [{}]}) for event in events]
    path = tmp_path / name
    path.write_text("\ufeff\r\n" + "\r\n \r\n".join(lines))
    Store().read_sources(path).assert_counts(events)


@pytest.mark.parametrize("other_key", ["other", 'needs "escaping"', "\ud800"])
def test_objects_that_differ_from_the_first(tmp_path, other_key):
    events = draw_events(random.Random(1), 20)
    objects = [event | {other_key: [1]} for event in events]
    objects[5] = dict(reversed(objects[5].items()))
    objects[6] = objects[6] | {"rain": events[6]["rain"].upper()}
    objects[7] = events[7] | {"new": 1}
    objects[8]["traffic"] = events[8]["traffic"] = None
    path = tmp_path / "events.jsonl"
    path.write_text("".join(json.dumps(item) + "\n" for item in objects))
    Store().read_sources(path).assert_counts(events)


def test_values_of_mixed_types(tmp_path):
    network = Network({"value": ["1", "True", "nan"]})
    path = tmp_path / "events.jsonl"
    tokens = ["1", "true", "1.0", '" TRUE"', '"1"', "null", "NaN", '"nan"', '""']
    path.write_text("".join(f'{{"value": {token}}}\n' for token in tokens))
    states = ["1", "True", "1", "True", "1", None, None, "nan", None]
    Store(network).read_sources(path).assert_counts([{"value": state} for state in states])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"rain": "no"', "not one complete JSON object"),
        ('{"rain": "no"} {"rain": "no"}', "Extra data"),
        ('"no"', "not a JSON object"),
        ("[", "JSON array"),
        ('{"rain": "maybe"}', "no state 'maybe'"),
        ('{"rain": ["no"]}', "needs one state"),
        ('{"Rain": "no", "RAIN": "no"}', "matches 2 columns"),
        ('{"rain": "\\ud800"}', "no state"),
        pytest.param('{"x": ' + "[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_invalid_line_is_rejected_alone(tmp_path, line, reason):
    path = tmp_path / "events.jsonl"
    path.write_text(f'{{"rain": "no"}}\n\n{line}\n{{"rain": "yes"}}\n')
    store = Store().read_sources(path, unobserved=("traffic", "delay"))
    store.assert_counts([{"rain": "no"}, {"rain": "yes"}])
    assert store.rejected_lines == [3]
    assert reason in store.rejected_rows[0].reason


@pytest.mark.parametrize("is_tracking", [False, True])
def test_key_that_never_appears_is_an_error(tmp_path, is_tracking):
    path = tmp_path / "events.jsonl"
    path.write_text('{"rain": "no", "trafic": "light", "delay": 5}\n')
    store = Store(is_tracking=is_tracking)
    with pytest.raises(SourceError, match=r"no key for the variable 'traffic'.*'trafic'.*unobserved="):
        store.read_sources(path)
    if is_tracking:
        assert store.event_count == 0
        assert store.read_sources(path, unobserved=("traffic",)).event_count == 1
