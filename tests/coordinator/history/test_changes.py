import contextlib

import aiohttp
import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from streambn import Client, Coordinator, Model, Site, load_model
from streambn.answers import format_time
from streambn.errors import QueryError
from streambn.networks.cpds import get_cpd_rows
from tests.coordinator.dashboard.test_endpoints import fetch_json

ALARM = load_model("alarm")


def list_changed_names(comparison):
    return [variable.name for variable in comparison.variables if variable.is_changed]


async def fetch_metrics(session):
    async with session.get("/metrics") as response:
        families = text_string_to_metric_families(await response.text())
    return {
        one.name: {next(iter(sample.labels.values()), ""): sample.value for sample in one.samples} for one in families
    }


async def test_one_cpd_changed_at_one_of_30_sites_is_found_over_the_socket_and_http():
    cpds = ALARM.cpds.copy()
    get_cpd_rows(ALARM.network, cpds, ALARM.network.variable_indices["CO"])[:] = 1 / 3
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        server = await enter(Coordinator(ALARM, bind="tcp://127.0.0.1:0", http="127.0.0.1:0", history_interval=None))
        client, session = await enter(Client(server.endpoint)), await enter(aiohttp.ClientSession(server.http_url))
        assert "streambn_variable_divergence" not in await fetch_metrics(session)
        assert (await fetch_json(session, "/api/changes"))["intervals"] == []
        site_stack, times = await enter(contextlib.AsyncExitStack()), []
        sites = [await site_stack.enter_async_context(Site(server.endpoint, name=f"s{index}")) for index in range(30)]
        for period in range(3):
            for index, site in enumerate(sites):
                model = Model(ALARM.network, cpds) if (period, index) == (2, 7) else ALARM
                await site.add_events(model.sample_events(1000, seed=30 * period + index))
            times.append(format_time((await client.record_history()).time))

        recent = await client.compare_selection(since=times[1])
        at_site = await client.compare_selection(since=times[1], site="s7")
        assert (at_site.after_event_count, at_site.before_event_count) == (1000, 89_000)
        for comparison in (recent, at_site, await client.compare_selection(site="s7")):
            assert list_changed_names(comparison) == [comparison.variables[0].name] == ["CO"]
        assert not list_changed_names(await client.compare_selection(site="s8"))
        with pytest.raises(QueryError, match="The selection has all events"):
            await client.compare_selection(site=[site.name for site in (await client.get_status()).sites])

        metrics = await fetch_metrics(session)
        assert metrics["streambn_variable_divergence"] == {one.name: one.divergence for one in recent.variables}
        site_divergences = metrics["streambn_site_divergence"]
        assert max(site_divergences.values()) == site_divergences["s7"] == at_site.variables[0].divergence
        for name, expected in [("streambn_variable_changed", ["CO"]), ("streambn_site_changed", ["s7"])]:
            assert [label for label, value in metrics[name].items() if value] == expected

        assert await fetch_json(session, "/api/history") == msgspec.to_builtins(await client.get_history())
        intervals = (await fetch_json(session, "/api/changes"))["intervals"]
        assert [(one["event_count"], sum(one["is_changed"])) for one in intervals] == [(30_000, 0), (30_000, 1)]
        assert (await fetch_json(session, "/api/changes?limit=1"))["intervals"] == intervals[1:]
        assert (await fetch_json(session, f"/api/changes?until={times[1]}"))["intervals"] == intervals[:1]
        latest = await fetch_json(session, "/api/changes/latest")
        assert (latest["interval"], latest["sites"][0]["name"]) == (intervals[1], "s7")

        expected = await client.get_posterior("HYPOVOLEMIA", since=times[1], until=times[2])
        body = {"variable": "HYPOVOLEMIA", "since": times[1]}
        assert await fetch_json(session, "/api/query", body) == msgspec.to_builtins(expected)
        [row] = (await fetch_json(session, "/api/cpd", body))["rows"]
        assert row["count"] == 30_000
        assert row["probabilities"] == pytest.approx([one.probability for one in expected.distribution.values()])
        for path in ("/api/query", "/api/cpd"):
            assert "unknown field `site`" in (await fetch_json(session, path, body | {"site": "s7"}, 400))["message"]
            assert times[0] in (await fetch_json(session, path, body | {"since": "1d"}, 400))["message"]

        await site_stack.aclose()
        await client.remove_site("s7")
        metrics = await fetch_metrics(session)
        assert (len(metrics["streambn_site_divergence"]), any(metrics["streambn_variable_changed"].values())) == (
            29,
            False,
        )
