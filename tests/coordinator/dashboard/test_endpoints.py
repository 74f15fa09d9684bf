import asyncio
import itertools
import threading

import aiohttp
import msgspec
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import streambn
from streambn.answers import Traffic
from streambn.coordinator.dashboard.graphs import MAX_NEIGHBOURHOOD_SIZE, describe_neighbourhood
from streambn.coordinator.dashboard.history import History
from streambn.errors import StorageError
from streambn.protocol.requests import MAX_PENDING_REQUESTS
from streambn.queries import QueryEngine

EVENT_COUNT = 20_000


async def fetch_json(session, path, body=None, expected_status=200):
    async with session.request("GET" if body is None else "POST", path, json=body) as response:
        assert response.status == expected_status, await response.text()
        return await response.json()


@pytest.fixture
async def site(coordinator):
    async with streambn.Site(coordinator.endpoint, name="north") as site:
        await site.add_events(streambn.load_model("alarm").sample_events(EVENT_COUNT, seed=0))
        await site.flush()
        yield site


async def test_answers_equal_those_of_the_socket(coordinator, session, site):
    given = {"BP": "low"}
    conditions = {"given": {"BP": ["LOW", "HIGH"], "CVP": {"LOW": 0.9, "HIGH": 2}}, "do": {"TPR": "LOW"}}
    async with streambn.Client(coordinator.endpoint) as client:
        for body, expected in [
            ({"event": {"HR": "HIGH"}}, await client.get_probability({"HR": "HIGH"})),
            ({"event": {"HR": "HIGH"}, "given": given}, await client.get_probability({"HR": "HIGH"}, given)),
            ({"variable": "hr", "given": given}, await client.get_posterior("HR", given)),
            ({"variable": "HR", **conditions}, await client.get_posterior("HR", **conditions)),
            ({"most_probable": True, **conditions}, await client.get_most_probable(**conditions)),
        ]:
            assert expected.event_count == EVENT_COUNT
            assert await fetch_json(session, "/api/query", body) == msgspec.to_builtins(expected)
        marginals = await client.get_marginals(**conditions)
        assert await fetch_json(session, "/api/query", {"all": True, **conditions}) == msgspec.to_builtins(marginals)
        expected = (await client.get_model()).get_marginals(**conditions)
        for name, posterior in marginals.items():
            probabilities = {state: value.probability for state, value in posterior.distribution.items()}
            assert probabilities == pytest.approx(expected[name])


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        ('{"event": {"HR": "HIHG"}}', "unknown_name", "Did you mean 'HIGH'?"),
        ('{"event": {}}', "invalid_query", "The event is empty"),
        ("{}", "invalid_message", "exactly one of"),
        ('{"event": {"HR": "LOW"}, "variable": "CO"}', "invalid_message", "exactly one of"),
        ('{"variable": "CO", "evidence": {}}', "invalid_message", "unknown field `evidence`"),
        ('{"most_probable": true, "all": true}', "invalid_message", "excludes"),
        ('{"all": true, "given": {"HR": {"LOW": -1}}}', "invalid_query", "at least 0"),
        ('{"variable": 1}', "invalid_message", "$.variable"),
        ('{"variable"', "invalid_message", "truncated"),
    ],
)
async def test_invalid_query_names_its_cause(session, body, code, message):
    response = await session.post("/api/query", data=body, headers={"Content-Type": "application/json"})
    error = await response.json()
    assert (response.status, error["code"]) == (400, code)
    assert message in error["message"]


async def test_corrupt_compressed_body_is_a_client_error(session, caplog):
    response = await session.post("/api/query", json={"variable": "HR"}, headers={"Content-Encoding": "gzip"})
    assert (response.status, (await response.json())["code"]) == (400, "invalid_message")
    assert not [record for record in caplog.records if record.exc_info]


async def test_slow_queries_are_bounded_and_leave_the_event_loop_free(coordinator, session, site, monkeypatch):
    release, answer_query = threading.Event(), QueryEngine.answer_query
    monkeypatch.setattr(QueryEngine, "is_cheap", lambda *_: False)
    monkeypatch.setattr(QueryEngine, "answer_query", lambda *arguments: release.wait(60) and answer_query(*arguments))
    requests = [
        asyncio.ensure_future(session.post("/api/query", json={"variable": "HR"}))
        for _ in range(MAX_PENDING_REQUESTS + 2)
    ]
    try:
        refusal = await next(asyncio.as_completed(requests))
        assert (refusal.status, (await refusal.json())["code"]) == (503, "busy")
        await site.flush()
        assert await fetch_json(session, "/health") == {"status": "ok"}
    finally:
        release.set()
    statuses = [response.status for response in await asyncio.gather(*requests)]
    assert statuses.count(200) >= MAX_PENDING_REQUESTS


async def test_metrics_and_status_match_the_coordinator(coordinator, session, site):
    families = text_string_to_metric_families(await (await session.get("/metrics")).text())
    values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    status = await fetch_json(session, "/api/status")
    assert values["streambn_events",] == values["streambn_site_events", "north"] == status["event_count"] == EVENT_COUNT
    assert values["streambn_updates_total", "up"] == status["updates_up"] == coordinator.get_status().updates_up > 0
    assert (values["streambn_sites", "open"], values["streambn_sites", "stale"]) == (1, 0)
    assert ("streambn_half_life_seconds",) not in values


async def test_traffic_of_the_sites_sums_to_the_total_and_ends_with_a_removal(coordinator, site):
    async def run_site():
        async with streambn.Site(coordinator.endpoint, name="south"):
            pass
        return coordinator.get_status()

    async with streambn.Client(coordinator.endpoint) as client:
        await client.record_history()
        status = await run_site()
        north, south = status.sites
        assert north.bytes_up > south.bytes_up > 0
        assert north.bytes_up + south.bytes_up == status.bytes_up
        assert north.bytes_down + south.bytes_down == status.bytes_down
        assert (await client.remove_site("south")).bytes_up == south.bytes_up
        assert (await run_site()).sites[1].bytes_up < 1.5 * south.bytes_up


async def test_cpd_pages_list_the_rows_in_order(coordinator, session, site):
    network = coordinator.network
    variable = network.variable_indices["VENTLUNG"]
    cells = slice(*network.cell_offsets[variable : variable + 2])
    parents = network.parents["VENTLUNG"]
    pages = [await fetch_json(session, "/api/cpd", {"variable": "VENTLUNG", "page": page}) for page in (0, 999)]
    rows = pages[0]["rows"] + pages[1]["rows"]
    assert [tuple(row["given"]) for row in rows] == list(itertools.product(*map(network.states.get, parents)))
    assert np.array_equal(np.ravel([row["probabilities"] for row in rows]), coordinator.get_model().cpds[cells])
    assert sum(row["count"] for row in rows) == pytest.approx(EVENT_COUNT, rel=0.05)
    page = await fetch_json(session, "/api/cpd", {"variable": "VENTLUNG", "given": {parents[1]: "FALSE"}})
    assert page["rows"] == [row for row in rows if row["given"][1] == "FALSE"]


async def test_graph_has_every_arc_or_the_markov_blanket(coordinator, session):
    graph = await fetch_json(session, "/api/graph")
    arcs = {(graph["boxes"][arc["parent"]]["name"], graph["boxes"][arc["child"]]["name"]) for arc in graph["arcs"]}
    assert arcs == {(parent, child) for child, parents in coordinator.network.parents.items() for parent in parents}
    blanket = await fetch_json(session, "/api/graph?around=CO")
    assert {box["name"] for box in blanket["boxes"]} == {"CO", "HR", "STROKEVOLUME", "BP", "TPR"}


def test_large_neighbourhood_is_truncated():
    names = [f"v{index}" for index in range(200)]
    network = streambn.Network(dict.fromkeys(names, ("a", "b")), edges=[("v0", name) for name in names[1:]])
    graph = describe_neighbourhood(network, "v0")
    assert (len(graph["boxes"]), graph["omitted_count"]) == (MAX_NEIGHBOURHOOD_SIZE, 200 - MAX_NEIGHBOURHOOD_SIZE)


async def test_sites_are_paged_and_filtered(coordinator, session):
    for index in range(12):
        async with streambn.Site(coordinator.endpoint, name=f"closed-{index:02}"):
            pass
    async with streambn.Site(coordinator.endpoint, name="running") as site:
        await site.flush()
        queries = ("", "page=7", "search=ED-1", "search=Open", "search=pe")
        pages = [await fetch_json(session, f"/api/sites?{query}") for query in queries]
    names = [[row["name"] for row in page["rows"]] for page in pages]
    assert names[0] + names[1] == ["running", *(f"closed-{index:02}" for index in range(12))]
    assert names[2:] == [["closed-10", "closed-11"], ["running"], []]


def test_history_is_bounded_and_drops_removed_sites():
    history = History()
    for second in range(0, 200_000, 20):
        history.add_sample(second, Traffic(bytes_up=second), {"kept": second} | ({} if second else {"removed": 1}))
    assert [len(samples) for samples in history.samples.values()] == [601, 1441]
    assert set(np.diff([sample.uptime for sample in history.samples["24h"]])) == {60}
    assert {name: len(counts) for name, counts in history.site_event_counts.items()} == {"kept": 61}


def test_site_rate_is_the_last_minutes_events_over_a_whole_minute():
    history = History()
    history.add_sample(0, Traffic(), {"restored": 1_000_000})
    history.add_sample(9, Traffic(), {"restored": 1_005_000, "new": 6000})
    for uptime, expected in [(10, [5000 / 60, 100]), (68, [5000 / 60, 100]), (69, [0, 0])]:
        history.add_sample(uptime, Traffic(), {"restored": 1_005_000, "new": 6000})
        assert [history.compute_site_rate(name) for name in ("restored", "new")] == expected


def test_24_hours_have_samples_from_the_start():
    history = History()
    for second in range(700):
        history.add_sample(second, Traffic(), {})
        samples = history.list_samples("24h")
        assert samples[0].uptime == 0
        assert len(samples) > min(second, 10)


async def test_health_fails_after_a_storage_error():
    coordinator = await streambn.Coordinator("asia", bind="tcp://127.0.0.1:0", http="127.0.0.1:0").__aenter__()
    coordinator._stop_serving(StorageError("The disk is full."))
    async with aiohttp.ClientSession(coordinator.http_url) as session:
        assert (await fetch_json(session, "/health", expected_status=500))["code"] == "failed"
    with pytest.raises(StorageError):
        await coordinator.__aexit__()


async def test_exit_closes_the_port():
    async with streambn.Coordinator("asia", bind="tcp://127.0.0.1:0", http="localhost:0") as coordinator:
        pass
    async with aiohttp.ClientSession(coordinator.http_url) as session:
        with pytest.raises(aiohttp.ClientConnectorError):
            await session.get("/health")
