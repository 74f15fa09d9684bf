"""`Coordinator`, `Site` and `Client` together, over real sockets."""

import asyncio
import math
import threading

import msgpack
import numpy as np
import pytest
import zmq
import zmq.asyncio

import streambn
from streambn.counters.allocations import ALLOCATION_NAMES
from streambn.errors import EventError, NameMatchError, ParameterError, ProtocolError, QueryError, ResponseTimeoutError
from streambn.queries import QueryEngine

COIN = streambn.Network({"coin": ["heads", "tails"]})
LOOPBACK = "tcp://127.0.0.1:0"


@pytest.fixture
async def coordinator():
    async with streambn.Coordinator(COIN, bind=LOOPBACK) as coordinator:
        yield coordinator


@pytest.fixture
async def client(coordinator):
    async with streambn.Client(coordinator.endpoint) as client:
        yield client


async def wait_for_event_count(coordinator, event_count):
    while coordinator.get_status().event_count != event_count:  # noqa: ASYNC110
        await asyncio.sleep(0.01)


@pytest.fixture(scope="module")
def alarm_reference():
    """Return ALARM events, and pgmpy's maximum likelihood estimate from them."""
    from pgmpy.models import DiscreteBayesianNetwork

    truth = streambn.load_model("alarm")
    events = truth.sample_events(30_000, seed=1)
    return events, DiscreteBayesianNetwork(truth.to_pgmpy().edges).fit(events.to_pandas())


def assert_equal_cpds(model, reference):
    for cpd in model.to_pgmpy().get_cpds():
        assert cpd.to_factor().__eq__(reference.get_cpds(cpd.variable).to_factor(), atol=1e-12)


@pytest.mark.parametrize("allocation", ALLOCATION_NAMES)
async def test_open_sites_meet_the_bound_and_closed_sites_equal_pgmpy(allocation, alarm_reference):
    from pgmpy.inference import VariableElimination

    events, reference = alarm_reference
    expected = VariableElimination(reference).query(["HR"], {"BP": "LOW"}, show_progress=False).get_value(HR="HIGH")
    async with (
        streambn.Coordinator("alarm", bind=LOOPBACK, allocation=allocation) as coordinator,
        streambn.Client(coordinator.endpoint) as client,
    ):
        async with (
            streambn.Site(coordinator.endpoint, name="east") as east,
            streambn.Site(coordinator.endpoint, name="west") as west,
        ):
            await east.add_events(events[:29_000])
            await east.flush()
            for start in range(29_000, 30_000, 20):
                site = west if start % 100 else east
                await site.add_events(events[start : start + 20])
                await site.flush()
            answer = await client.get_probability({"HR": "HIGH"}, given={"BP": "LOW"})
            assert answer.event_count == 30_000
            assert answer.support_count == pytest.approx(events["BP"].to_pylist().count("LOW"), rel=0.1)
            if allocation == "exact":
                assert_equal_cpds(await client.get_model(), reference)
            else:
                assert (0 < answer.epsilon < 0.2, answer.delta) == (True, 0.02)
                assert answer.lower >= answer.probability * math.exp(-answer.epsilon) - 1e-12
                assert answer.lower < expected < answer.upper
                assert_equal_cpds(await client.get_model(exact=True), reference)
        assert_equal_cpds(await client.get_model(), reference)


async def test_single_events_are_reported_without_a_flush(coordinator):
    async with streambn.Site(coordinator.endpoint, name="east") as site:
        await site.add_events({"coin": "heads"})
        await wait_for_event_count(coordinator, 1)
        while coordinator.get_status().event_count == 1:
            await site.add_events({"coin": "tails"})
        event_count = site.event_count
    assert coordinator.get_model().get_probability({"coin": "heads"}) == pytest.approx(1 / event_count)


async def test_exact_query_includes_events_that_were_not_flushed(coordinator, client):
    async with streambn.Site(coordinator.endpoint, name="east", flush_interval=1000) as site:
        await site.add_events(np.array([[0], [1], [1]]))
        await site.add_events({"coin": "tails"})
        posterior = await client.get_posterior("coin", exact=True)
    assert (posterior.distribution["heads"].probability, posterior.event_count) == (pytest.approx(0.25), 4)


async def test_invalid_event_adds_none_of_its_call(coordinator):
    async with streambn.Site(coordinator.endpoint, name="east") as site:
        with pytest.raises(EventError, match="Did you mean 'tails'"):
            await site.add_events([{"coin": "heads"}, {"coin": "tials"}])
        await site.add_events([{"coin": "tails"}])
    assert coordinator.get_status().event_count == 1
    with pytest.raises(ParameterError, match="not open"):
        await site.add_events({"coin": "heads"})


async def test_events_are_delivered_when_the_block_raises(coordinator):
    async def add_and_fail():
        async with streambn.Site(coordinator.endpoint, name="east") as site:
            await site.add_events({"coin": "heads"})
            raise KeyError

    with pytest.raises(KeyError):
        await add_and_fail()
    assert [(site.state, site.event_count) for site in coordinator.get_status().sites] == [("closed", 1)]


async def test_closing_stops_a_followed_source(coordinator, tmp_path):
    (tmp_path / "events.csv").write_text("coin\nheads\n")
    async with streambn.Site(coordinator.endpoint, name="east") as site:
        reading = asyncio.create_task(site.read_sources([tmp_path / "events.csv"], follow=True))
        await wait_for_event_count(coordinator, 1)
    assert await reading is None


async def test_second_site_under_one_name_is_refused(coordinator):
    async with streambn.Site(coordinator.endpoint, name="east") as site:
        await site.flush()
        with pytest.raises(ProtocolError, match="belongs to another site"):
            await streambn.Site(coordinator.endpoint, name="east").__aenter__()


async def test_flush_and_close_time_out_without_a_coordinator():
    async with streambn.Coordinator(COIN, bind=LOOPBACK) as coordinator:
        site = await streambn.Site(coordinator.endpoint, name="east", timeout=2, close_timeout=0.1).__aenter__()
    with pytest.raises(ResponseTimeoutError, match=coordinator.endpoint):
        await site.flush()
    with pytest.raises(ResponseTimeoutError, match="no state directory"):
        await site.close()


async def test_remote_errors_have_the_local_types(coordinator, client):
    async with streambn.Site(coordinator.endpoint, name="east") as site:
        await site.add_events({"coin": "heads"})
    with pytest.raises(NameMatchError, match="Did you mean 'coin'"):
        await client.get_posterior("cion")
    with pytest.raises(QueryError, match="probability 0"):
        await client.get_posterior("coin", given={"coin": "tails"})


async def test_concurrent_calls_each_get_their_own_answer(coordinator, client):
    async with streambn.Site(coordinator.endpoint, name="east") as site:
        await site.add_events(np.array([[0], [1], [1], [1]]))
    answers = await asyncio.gather(*(client.get_probability({"coin": side}) for side in ["heads", "tails"] * 500))
    assert [answer.probability for answer in answers] == pytest.approx([0.25, 0.75] * 500)


async def test_request_waits_for_a_coordinator_that_starts_later(tmp_path):
    endpoint = f"ipc://{tmp_path}/socket"
    async with streambn.Client(endpoint) as client:
        request = asyncio.create_task(client.get_status())
        await asyncio.sleep(0.05)
        async with streambn.Coordinator(COIN, bind=endpoint):
            assert (await request).event_count == 0


async def test_slow_query_delays_no_report(coordinator, client, monkeypatch):
    release, answer_query = threading.Event(), QueryEngine.answer_query
    monkeypatch.setattr(QueryEngine, "is_cheap", lambda *_: False)
    monkeypatch.setattr(QueryEngine, "answer_query", lambda *arguments: release.wait(20) and answer_query(*arguments))
    request = asyncio.create_task(client.get_posterior("coin"))
    async with streambn.Site(coordinator.endpoint, name="east") as site:
        await site.add_events({"coin": "heads"})
    assert (await client.get_status()).event_count == 1
    assert not request.done()
    release.set()
    assert (await request).variable == "coin"


async def test_malformed_messages_are_refused_and_the_coordinator_goes_on(coordinator, client):
    with zmq.asyncio.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.connect(coordinator.endpoint)
        for parts in ([b""], [b"\xc1"], [b"two", b"frames"], [msgpack.packb([5, 2, 1, {"method": "unknown"}])]):
            await socket.send_multipart(parts)
            assert msgpack.unpackb(await socket.recv())[:2] == [4, "invalid_message"]
    assert (await client.get_status()).sites == []


async def test_site_without_a_state_directory_reads_a_file_once(coordinator, tmp_path):
    (tmp_path / "events.csv").write_text("coin\nheads\n")
    async with streambn.Site(coordinator.endpoint, name="east") as site:
        for _ in range(2):
            await site.read_sources([tmp_path / "events.csv"])
    assert coordinator.get_status().event_count == 1


async def test_closing_a_client_fails_its_pending_calls(tmp_path):
    async with streambn.Client(f"ipc://{tmp_path}/absent", timeout=1000) as client:
        request = asyncio.create_task(client.get_status())
        await asyncio.sleep(0)
    with pytest.raises(ProtocolError, match="was closed"):
        await request
