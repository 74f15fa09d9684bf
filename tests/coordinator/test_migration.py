"""Migrations of real services on real sockets."""

import asyncio
import logging
import os
from contextlib import closing

import aiohttp
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from streambn import Client, Coordinator, Model, Network, Site, VariableSettings, load_counts
from streambn.errors import ParameterError, ProtocolError, StorageError
from streambn.events.batches import BatchCounter
from streambn.events.pipeline import count_sources
from streambn.protocol.keys import create_key
from streambn.tables.read_options import ReadOptions
from tests.events.kafka_cluster import MockTopic

BIND = "tcp://127.0.0.1:0"
OLD = Network({"carrier": ["aa", "ua"], "delay": ["[0,15)", "[15,inf)"]}, edges=[("carrier", "delay")])
# `carrier` and a state are renamed, a state is added, and the new `wind` is a parent of `delay`.
NEW = Network(
    {"wind": ["calm", "gale"], "airline": ["dl", "united", "aa"], "delay": ["[0,15)", "[15,inf)"]},
    edges=[("airline", "delay"), ("wind", "delay")],
)
RENAMES = {"carrier": "airline", "airline:ua": "united"}
ADDED_STATE = Network({**OLD.states, "carrier": ["aa", "ua", "dl"]}, OLD.parents)
EVENTS = [{"carrier": "aa", "delay": 3}] * 30 + [{"carrier": "aa", "delay": 20}] * 10 + [{"carrier": "ua", "delay": 20}]


async def wait_until(is_done):
    for _ in range(3000):
        if is_done():
            return
        await asyncio.sleep(0.01)
    pytest.fail("The condition did not become true.")


def get_family(counts, name):
    return counts.cell_counts[counts.network.select_cells([counts.network.variable_indices[name]])].tolist()


@pytest.mark.parametrize("source", ["events.csv", "events.jsonl", "pipe.csv"])
async def test_followed_source_is_read_with_the_new_network_under_its_old_names(tmp_path, source):
    path = tmp_path / source
    (os.mkfifo if source == "pipe.csv" else type(path).touch)(path)
    descriptor = os.open(path, os.O_RDWR)
    template = '{{"carrier": "{}", "delay": {}, "wind": "{}"}}\n' if source.endswith("jsonl") else "{},{},{}\n"
    os.write(
        descriptor, b"carrier,delay,wind\n" * source.endswith("csv") + 3 * template.format("ua", 3, "calm").encode()
    )
    async with (
        Coordinator(OLD, bind=BIND) as coordinator,
        Client(coordinator.endpoint) as client,
        Site(coordinator.endpoint, name="east", state_dir=tmp_path / "east") as site,
    ):
        reader = asyncio.create_task(site.read_sources([path], follow=True))
        await wait_until(lambda: site.event_count == 3)
        await client.migrate_network(NEW, renames=RENAMES, yes=True)
        await wait_until(lambda: site.network == NEW)
        rows = [("UA", 20, "gale"), ("dl", 3, "calm"), ("united", 3, "calm")]
        os.write(descriptor, "".join(template.format(*row) for row in rows).encode())
        await wait_until(lambda: site.event_count + site.rejected_count == 6)
        counts = await client.get_counts()
        reader.cancel()
    os.close(descriptor)
    assert (counts.event_count, get_family(counts, "airline"), get_family(counts, "wind")) == (6, [1, 5, 0], [2, 1])
    assert get_family(counts, "delay") == [1, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 0]


async def test_site_without_a_new_column_goes_on_and_is_named_in_the_status(tmp_path):
    (tmp_path / "events.csv").write_text("carrier,delay\nua,3\n")
    async with Coordinator(OLD, bind=BIND) as coordinator, Client(coordinator.endpoint) as client:
        async with Site(coordinator.endpoint, name="east", state_dir=tmp_path / "east") as site:
            batch = site.count_events(EVENTS)
            await client.migrate_network(NEW, renames=RENAMES, yes=True)
            await wait_until(lambda: site.network == NEW)
            site.add_batch(batch)
            await site.add_events(np.array([[0, 1]]))
            await site.flush()
            assert coordinator.get_status().sites[0].unobserved_variables == []
            site.add_event({"carrier": "ua", "delay": 3})
        for name in "east", "new":
            async with Site(coordinator.endpoint, name=name, state_dir=tmp_path / name, duplicates="count") as site:
                await site.read_sources([tmp_path / "events.csv"])
        status = await client.get_status()
        assert get_family(await client.get_counts(), "airline") == [0, 4, 41]
    assert [site.unobserved_variables for site in status.sites] == [["wind"], ["wind"]]
    assert [bool(variable.counted_since) for variable in status.variables] == [True, False, True]


async def test_closed_site_returns_after_several_migrations(tmp_path):
    options = {"name": "east", "state_dir": tmp_path / "east", "unobserved": ["carrier"]}
    async with Coordinator(OLD, bind=BIND) as coordinator, Client(coordinator.endpoint) as client:
        async with Site(coordinator.endpoint, **options) as site:
            await site.add_events([*EVENTS, {"delay": 3}, {"carrier": "aa", "delay": None}])
        await client.migrate_network(ADDED_STATE)
        await client.migrate_network(NEW, renames=RENAMES, yes=True)
        assert get_family(await client.get_counts(), "airline") == [0, 1, 41]
        for _ in range(2):
            async with Site(coordinator.endpoint, **options) as site:
                await site.add_events([{"airline": "dl", "wind": "calm", "delay": 3}, {"airline": "dl", "delay": 3}])
        assert get_family(await client.get_counts(), "airline") == [4, 1, 41]
        first_record = (await client.get_history()).records[0]
        assert get_family(await client.get_counts(since=first_record.time), "airline") == [4, 0, 0]
        assert [migration.new for migration in await client.get_migrations()] == [ADDED_STATE, NEW]


async def test_restarted_family_has_the_old_model_as_a_weak_prior(tmp_path):
    given = {"airline": "aa", "wind": "gale"}
    async with Coordinator(OLD, bind=BIND, state_dir=tmp_path) as coordinator, Client(coordinator.endpoint) as client:
        async with Site(coordinator.endpoint, name="east") as site:
            await site.add_events(100 * EVENTS)
        old_counts = await client.get_counts()
        plan = await client.migrate_network(NEW, renames=RENAMES, dry_run=True)
        assert (plan.discards_counts, plan.is_applied, coordinator.network) == (True, False, OLD)
        with pytest.raises(ProtocolError, match=r"discards counts.*'wind'.*`yes=True`"):
            await client.migrate_network(NEW, renames=RENAMES)
        result = await client.migrate_network(NEW, renames=RENAMES, yes=True)
        assert (result.version, result.is_applied, coordinator.network) == (1, True, NEW)
        assert not (await client.migrate_network(NEW, renames=RENAMES, yes=True)).is_applied
        with pytest.raises(ProtocolError, match="plan is for version 0"):
            await client.migrate_network(OLD, yes=True, base_version=0)
        with pytest.raises(ParameterError, match="no variable 'carier'"):
            await client.migrate_network(OLD, renames=["airline=carier"])
        answer = await client.get_probability({"delay": "[15,inf)"}, given)
        counts = await client.get_counts()
    assert answer.probability == pytest.approx(0.25)
    assert answer.credible_upper - answer.credible_lower > 0.5
    assert counts.pseudo_counts[:2].tolist() == [2.5, 2.5]
    assert (load_counts(result.count_file).cell_counts == old_counts.cell_counts).all()


async def test_restart_on_any_version_serves_the_migrated_network(tmp_path, caplog):
    options = {"bind": BIND, "state_dir": tmp_path, "prior_events": 8}
    old_model = Model(OLD, np.array([0.25, 0.75, 0.5, 0.5, 0.5, 0.5]))
    async with Coordinator(old_model, **options) as coordinator, Client(coordinator.endpoint) as client:
        await client.migrate_network(NEW, renames=RENAMES, yes=True)
        cpds = coordinator.get_model().cpds
    assert cpds[2:5].tolist() == [0, 0.75, 0.25]
    for source in NEW, old_model:
        with caplog.at_level(logging.WARNING):
            async with Coordinator(source, **options) as coordinator:
                assert coordinator.network == NEW
                assert coordinator.get_model().cpds == pytest.approx(cpds)
        assert ("serves version 1" in caplog.text) == (source is old_model)
    changed = Network(NEW.states, NEW.parents, settings={"wind": VariableSettings(column="gusts")})
    with pytest.raises(StorageError, match=r"'wind': The setting 'column'.*'gusts'.*streambn network migrate"):
        await Coordinator(changed, bind=BIND, state_dir=tmp_path).__aenter__()


async def test_migrated_site_restores_its_counts_at_a_coordinator_with_a_new_directory(tmp_path):
    allocation = {"carrier": 0.01, "delay": 0.02}
    async with (
        Coordinator(OLD, bind=BIND, allocation=allocation) as coordinator,
        Client(coordinator.endpoint) as client,
    ):
        await client.migrate_network(NEW, renames=RENAMES, yes=True)
        async with Site(coordinator.endpoint, name="east", state_dir=tmp_path) as site:
            await site.add_events(EVENTS)
    async with Coordinator(NEW, bind=BIND) as coordinator, Client(coordinator.endpoint) as client:
        async with Site(coordinator.endpoint, name="east", state_dir=tmp_path) as site:
            await site.add_events(EVENTS)
        assert get_family(await client.get_counts(), "airline") == [0, 2, 80]


async def test_page_serves_the_new_network():
    async with (
        Coordinator(OLD, bind=BIND, http="127.0.0.1:0") as coordinator,
        Client(coordinator.endpoint) as client,
        aiohttp.ClientSession(coordinator.http_url, raise_for_status=True) as session,
    ):
        for network in OLD, NEW:
            async with Site(coordinator.endpoint, name=network.fingerprint) as site:
                await site.add_events(EVENTS)
            await client.migrate_network(network, renames=RENAMES if network is NEW else (), yes=True)
            await client.record_history()
            assert (await (await session.get("/api/network")).json())["fingerprint"] == network.fingerprint
            assert (await (await session.get("/api/changes")).json())["variables"] == list(network.variables)
            assert (await session.get("/metrics")).ok
            response = await session.post("/api/query", json={"variable": network.variables[0]})
            assert (await response.json())["variable"] == network.variables[0]


async def test_followed_topic_is_read_with_the_new_network():
    with closing(MockTopic()) as topic:
        async with (
            Coordinator(Network({"coin": ["heads", "tails"]}), bind=BIND) as coordinator,
            Client(coordinator.endpoint) as client,
            Site(coordinator.endpoint, name="east") as site,
        ):
            topic.send_values(['{"coin": "heads"}'])
            reader = asyncio.create_task(site.read_sources([topic.url], follow=True))
            await wait_until(lambda: site.event_count == 1)
            await client.migrate_network(Network({"coin": ["edge", "tails", "heads"]}))
            await wait_until(lambda: site.network.cell_count == 3)
            topic.send_values(['{"coin": "heads"}'])
            await wait_until(lambda: site.event_count == 2)
            topic.send_values(['{"coin": "edge"}'])
            await wait_until(lambda: site.event_count + site.rejected_count == 3)
            assert get_family(await client.get_counts(), "coin") == [1, 0, 2]
            reader.cancel()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_each_batch_of_a_long_file_names_the_network_that_it_was_counted_with(tmp_path, suffix):
    row_count, path = 3_000_000, tmp_path / f"events.{suffix}"
    if suffix == "csv":
        path.write_text("coin\n" + row_count * "heads\n")
    else:
        pyarrow.parquet.write_table(pyarrow.table({"coin": pyarrow.repeat("heads", row_count)}), path)
    old, new = (BatchCounter(Network({"coin": states})) for states in (["heads", "tails"], ["tails", "heads"]))
    new.version, options = 1, ReadOptions()
    batches = list(count_sources(old.network, [str(path)], options, counter=old, get_counter=lambda: (new, options)))
    assert len(batches) > 1
    assert sum(batch.counts[batch.version] for batch in batches) == row_count
    assert batches[-1].version == (suffix == "csv")


async def test_imputed_totals_are_converted_and_the_local_model_is_fitted_again(tmp_path):
    events = 5 * [*EVENTS, {"carrier": None, "delay": 3}]
    async with Coordinator(OLD, bind=BIND) as coordinator, Client(coordinator.endpoint) as client:
        async with Site(coordinator.endpoint, name="east", state_dir=tmp_path) as site:
            await site.add_events(events)
        assert (await client.get_counts()).imputed_totals.tolist() == [5, 5]
        await client.migrate_network(NEW, renames=RENAMES, yes=True)
        assert (await client.get_counts()).imputed_totals.tolist() == [0, 5, 0]
        for _ in range(2):
            async with Site(coordinator.endpoint, name="east", state_dir=tmp_path) as site:
                await site.add_events([event | {"wind": "calm"} for event in events])
        assert (await client.get_counts()).imputed_totals.tolist() == [0, 15, 10]


async def test_only_an_admin_may_migrate(tmp_path):
    for role in "coordinator", "analyst", "admin":
        create_key(tmp_path, role, [role])
    async with Coordinator(OLD, bind=BIND, keys=tmp_path) as coordinator:
        async with Client(coordinator.endpoint, keys=tmp_path, key_name="analyst") as client:
            with pytest.raises(ProtocolError, match="may not migrate the network"):
                await client.migrate_network(ADDED_STATE)
        async with Client(coordinator.endpoint, keys=tmp_path, key_name="admin") as client:
            assert (await client.migrate_network(ADDED_STATE)).is_applied
