import asyncio
import contextlib
import shutil
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pytest

from streambn import Client, Coordinator, Estimator, Site, load_counts, load_model
from streambn.answers import format_time
from streambn.errors import NameMatchError, ParameterError, ProtocolError, QueryError
from streambn.protocol.keys import create_key
from streambn.protocol.requests import CountsCall, RecordCall
from streambn.protocol.selections import Selection, parse_time
from tests.processes import wait_until
from tests.scripted import Script

ASIA = load_model("asia")
BIND = "tcp://127.0.0.1:0"


def fit_model(tables):
    estimator = Estimator(ASIA, prior=0.5)
    estimator.add_events(pa.concat_tables(tables))
    return estimator.get_model()


@pytest.mark.parametrize("half_life", [None, 0.4])
async def test_every_window_and_site_equals_fit_on_its_events(half_life):
    async with contextlib.AsyncExitStack() as stack:
        coordinator = await stack.enter_async_context(
            Coordinator(ASIA, bind=BIND, prior=0.5, epsilon=1, half_life=half_life, history_interval="off")
        )
        client = await stack.enter_async_context(Client(coordinator.endpoint))
        sites = {name: await stack.enter_async_context(Site(coordinator.endpoint, name=name)) for name in "abc"}
        tables, times = {}, [None]
        for period in range(3):
            for name, site in sites.items():
                tables[name, period] = ASIA.sample_events(3000 + ord(name), seed=len(tables))
                for table in (tables[name, period].slice(10), tables[name, period].slice(0, 10)):
                    await site.add_events(table)
                    await site.flush()
            times.append((await client.record_history()).time if period < 2 else None)
        for start, stop in [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (0, 3)]:
            for names in (None, "b", ["c", "a", "c"]) if (start, stop) != (0, 3) else ("b",):
                selection = {"site": names, "since": times[start], "until": times[stop]}
                selected = [tables[name, period] for name in set(names or "abc") for period in range(start, stop)]
                expected = fit_model(selected)
                assert (await client.get_model(**selection)).cpds.tolist() == expected.cpds.tolist()
                answer = await client.get_probability({"lung": "yes"}, {"xray": "yes"}, **selection)
                assert answer.probability == pytest.approx(expected.get_probability({"lung": "yes"}, {"xray": "yes"}))
                assert answer.credible_lower < answer.probability < answer.credible_upper
                assert (answer.event_count, answer.epsilon) == (sum(map(len, selected)), 0)
                assert (answer.window.since, answer.weighted_event_count) == (times[start], None)
                assert answer.window.until == times[stop] or stop == 3


async def test_time_means_the_latest_record_at_or_before_it():
    async with Coordinator(ASIA, bind=BIND, history_interval=None) as server, Client(server.endpoint) as client:
        with pytest.raises(QueryError, match="there is none"):
            await client.get_model(since="1h")
        first, second = [(await client.record_history()).time for _ in range(2)]
        await asyncio.sleep(0.01)
        just_before = second - timedelta(microseconds=1)
        for until, expected in [
            (format_time(second), second),
            (just_before, first),
            ("0s", second),
            ("2999-01-01", second),
        ]:
            assert (await client.get_posterior("lung", until=until)).window.until == expected
        for since in ("7d", timedelta(days=1e8), "1970-01-01", first - timedelta(microseconds=1)):
            with pytest.raises(QueryError, match=f"before the first history record, {format_time(first)}"):
                await client.get_marginals(since=since)
        with pytest.raises(QueryError, match="window is empty"):
            await client.get_most_probable(since=second, until=first)
        with pytest.raises(NameMatchError, match="no site 'east'"):
            await client.get_counts(site="east")
        for selection in ({"site": []}, {"site": "a/b"}, {"site": 3}, {}):
            with pytest.raises(ParameterError):
                await client.compare_selection(**selection)


@pytest.mark.parametrize("value", ["90", 90, 1.7e9, "-1h", "1M", "inf", "yesterday", "", "2024-13-01", timedelta(-1)])
def test_ambiguous_or_invalid_time_is_refused(value):
    with pytest.raises(ParameterError, match="`since=` must be"):
        parse_time("since", value)


def test_time_without_an_offset_is_local(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        parsed = parse_time("since", "2024-02-08")
    time.tzset()
    assert parsed == datetime(2024, 2, 8, 5, tzinfo=UTC)


async def test_roles(tmp_path):
    for role in ("coordinator", "site", "reader", "analyst", "admin"):
        create_key(tmp_path, role, [role])
    async with Coordinator(ASIA, bind=BIND, keys=tmp_path) as server, Site(server.endpoint, name="site", keys=tmp_path):
        for role, allowed_count in [("admin", 7), ("analyst", 6), ("reader", 2), ("site", 0)]:
            async with Client(server.endpoint, keys=tmp_path, key_name=role) as client:
                calls = [
                    client.get_history(),
                    client.get_model(since="0s"),
                    client.get_model(site="site"),
                    client.get_posterior("lung", site="site"),
                    client.get_marginals(site="site", until="0s"),
                    client.compare_selection(site="site"),
                    client.record_history(),
                ]
                results = await asyncio.gather(*calls, return_exceptions=True)
            is_refused = [isinstance(one, ProtocolError) and one.code == "unauthorized" for one in results]
            assert is_refused == [index >= allowed_count for index in range(7)]


async def test_records_are_scheduled_at_multiples_of_the_interval_and_after_downtime(tmp_path):
    async with Coordinator(ASIA, bind=BIND, state_dir=tmp_path, history_interval=0.25) as server:
        async with Site(server.endpoint, name="east") as site:
            await site.add_events(ASIA.sample_events(10))
        async with Client(server.endpoint) as client:
            while sum(record.event_count for record in (await client.get_history()).records) < 20:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            records = (await client.get_history()).records
    assert {record.time.microsecond % 250_000 for record in records} == {0}
    await asyncio.sleep(0.6)
    interval = time.time() - 0.1
    async with (
        Coordinator(ASIA, bind=BIND, state_dir=tmp_path, history_interval=interval) as server,
        Client(server.endpoint) as client,
    ):
        await client.record_history()
        *earlier_records, scheduled, _ = (await client.get_history()).records
    assert earlier_records[: len(records)] == records
    assert scheduled.time.timestamp() == pytest.approx(interval, abs=2)


def test_silent_site_keeps_its_last_counts_and_is_awaited_only_until_it_is_stale():
    script = Script()
    east = script.open_site("east").acquire_levels()
    script.send_call(RecordCall(5))
    east.exchange_frames()
    east.flush_events(5000)
    assert script.send_call(RecordCall(5)) is None
    script.advance_clock(20)
    records = [*script.replies, script.send_call(RecordCall(5))]
    assert [(record["event_count"], record["unanswered_sites"]) for record in records] == [
        (20_002, []),
        *2 * [(20_002, ["east"])],
    ]
    assert script.send_call(CountsCall(Selection(5), is_exact=False))["stale_sites"] == ["east"]
    assert script.send_call(CountsCall(Selection(5), is_exact=True)).code == "site_timeout"


def test_commands_select_across_a_kill_and_a_replacement(coin_workspace):
    workspace, directory = coin_workspace, coin_workspace.directory
    coordinator = workspace.start_coordinator("coin.toml", "--history-interval", "off")
    workspace.run("site", "events.csv", "--name", "east")
    since = workspace.get_json("history", "record")["time"]
    (directory / "more.csv").write_text("coin\n" + "tails\n" * 99 + "heads\n")
    workspace.run("site", "more.csv", "--name", "west")
    coordinator.kill()
    wait_until(lambda: coordinator.poll() is not None)
    workspace.start_coordinator("coin.toml", "--history-interval", "off")

    assert "1 record in" in workspace.run("history", "list").stdout
    output = workspace.run("query", "coin=heads", "--since", since).stdout
    assert "= 0.01 " in output
    assert f"100 events counted from {format_time(datetime.fromisoformat(since))} until" in output
    result = workspace.run("predict", "events.csv", "--target", "coin", "--site", "east", "--until", "0s")
    assert (result.stdout.count("heads,0.666"), "the 3 events of the site 'east'" in result.stderr) == (3, True)
    assert "exclude --network" in workspace.get_error(
        "score", "-", "--network", "asia", "--since", "1h", expected_status=2
    )
    workspace.run("site", "events.csv", "--name", "east", "--replace", "--state-dir", "new")
    workspace.run("export", "-o", "window.parquet", "--since", since)
    assert load_counts(directory / "window.parquet").cell_counts.tolist() == [3, 100]


async def test_stored_history_opens(tmp_path):
    stored = Path(__file__).parents[2] / "stored"
    shutil.copytree(stored / "format-2-history/coordinator", tmp_path, dirs_exist_ok=True)
    async with (
        Coordinator(stored / "format-2/network.toml", bind=BIND, state_dir=tmp_path, history_interval=None) as server,
        Client(server.endpoint) as client,
    ):
        first, second = (await client.get_history()).records
        assert (first.event_count, second.event_count, second.network) == (305, 325, server.network.fingerprint)
        for selection, event_count, probability in [({"since": first.time}, 20, 1), ({"site": "west"}, 5, 0)]:
            answer = await client.get_probability({"traffic": "heavy"}, until=second.time, **selection)
            assert (answer.event_count, answer.probability) == (event_count, probability)


async def test_windows_carry_the_imputed_totals():
    events = ASIA.sample_events(6000, seed=1).to_pylist()
    incomplete_events = [event | {"lung": None} if index % 4 else event for index, event in enumerate(events)]
    lung = ASIA.network.variable_indices["lung"]
    async with Coordinator(ASIA, bind=BIND, history_interval=None) as server, Client(server.endpoint) as client:
        async with Site(server.endpoint, name="east") as site:
            times = []
            for batch in (events, incomplete_events, events):
                await site.add_events(batch)
                times.append((await client.record_history()).time)
        windows = [await client.get_counts(since=since, until=until) for since, until in pairwise([*times, None])]
        total = await client.get_counts()
    assert [counts.compute_observed_totals()[lung] for counts in windows] == [1500, 6000, 0]
    assert total.imputed_totals[lung] == windows[0].imputed_totals[lung] > 4000
