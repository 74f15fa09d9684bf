"""A file is refused to a second site exactly if that would count its events twice."""

import asyncio
import gzip
import random
from contextlib import asynccontextmanager

import pytest

import streambn
from streambn.errors import ProtocolError, ResponseTimeoutError
from streambn.sites.claims import MAX_FILE_CLAIMS, create_file_claims, select_file_claims
from streambn.tables.read_options import ReadOptions
from tests.test_services import COIN, LOOPBACK, wait_for_event_count


def write_events(path, event_count, seed=0):
    """With one seed, a longer file extends a shorter one."""
    sides = random.Random(seed).choices(["heads\n", "tails\n"], k=event_count)
    content = "".join(["coin\n", *sides]).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)
    return path


class Deployment:
    def __init__(self, coordinator, directory):
        self.coordinator, self.directory, self.logs = coordinator, directory, directory / "logs"

    @property
    def event_count(self):
        return self.coordinator.get_status().event_count

    def create_site(self, name, **options):
        return streambn.Site(self.coordinator.endpoint, name=name, state_dir=self.directory / name, **options)

    async def run_site(self, name, *sources, **options):
        async with self.create_site(name, **options) as site:
            await site.read_sources(sources)

    async def assert_refusal(self, name, source, owner):
        event_count = self.event_count
        with pytest.raises(ProtocolError, match=f"belongs to site '{owner}'.*`name={owner}`") as caught:
            await self.run_site(name, source)
        assert (caught.value.code, self.event_count) == ("source_conflict", event_count)

    @asynccontextmanager
    async def follow_logs(self, name):
        """Follow the directory from when it has one event."""
        write_events(self.logs / "first.csv", 1)
        async with self.create_site(name, flush_interval=0.01) as site:
            task = asyncio.create_task(site.read_sources([self.logs], follow=True))
            await wait_for_event_count(self.coordinator, 1)
            (self.logs / "first.csv").unlink()
            yield site
        await task


@pytest.fixture
async def deployment(tmp_path):
    async with streambn.Coordinator(COIN, bind=LOOPBACK) as coordinator:
        yield Deployment(coordinator, tmp_path)


@pytest.mark.parametrize(
    ("first", "second"), [("logs", "logs"), ("logs", "logs/day"), ("logs/day/a.csv", "logs"), ("logs", "link/a.csv")]
)
async def test_overlapping_source_is_refused(deployment, tmp_path, first, second):
    write_events(tmp_path / "logs/day/a.csv", 50)
    (tmp_path / "link").symlink_to(tmp_path / "logs/day")
    await deployment.run_site("history", tmp_path / first)
    await deployment.assert_refusal("live", tmp_path / second, "history")


@pytest.mark.parametrize(
    ("name", "event_count", "new_count"),
    [("a.csv", 1, 2), ("a.csv", 50, 50_000), ("a.csv", 50_000, 50), ("a.csv.gz", 3, 3)],
)
async def test_file_is_recognised_at_another_length(deployment, name, event_count, new_count):
    await deployment.run_site("history", write_events(deployment.logs / name, event_count))
    await deployment.assert_refusal("live", write_events(deployment.logs / name, new_count), "history")


@pytest.mark.parametrize("event_count", [50, 100_000])
@pytest.mark.parametrize("rotated_name", ["a.csv.1", "a.csv.2.gz", "a.csv.gz", "a-2027-01-06.csv"])
async def test_file_is_recognised_after_rotation(deployment, rotated_name, event_count):
    await deployment.run_site("history", write_events(deployment.logs / "a.csv", event_count))
    write_events(deployment.logs / rotated_name, event_count + 10)
    path = write_events(deployment.logs / "a.csv", 60, seed=1)
    await deployment.assert_refusal("live", deployment.logs, "history")
    await deployment.run_site("live", path)
    assert deployment.event_count == event_count + 60


@pytest.mark.parametrize(("event_count", "shared_count"), [(0, 0), (8, 5), (50_000, 10_000)])
async def test_other_content_at_the_same_path_is_counted(deployment, event_count, shared_count):
    """This is also what containers with one host name and separate volumes present."""
    path = write_events(deployment.logs / "a.csv", event_count)
    async with deployment.create_site("east") as site:
        await site.read_sources([deployment.logs])
        write_events(path, shared_count)
        path.write_text(path.read_text() + "tails\n" * 40_000)
        await deployment.run_site("west", deployment.logs)
    assert deployment.event_count == event_count + shared_count + 40_000


async def test_source_can_be_handed_over(deployment):
    path = write_events(deployment.logs / "a.csv", 50)
    await deployment.run_site("history", path)
    await deployment.run_site("history")
    await deployment.assert_refusal("live", path, "history")
    await deployment.run_site("history", write_events(path, 60))
    assert deployment.event_count == 60
    async with streambn.Client(deployment.coordinator.endpoint) as client:
        await client.remove_site("history")
    await deployment.run_site("live", path)
    assert deployment.event_count == 60
    await deployment.run_site("duplicate", path, duplicates="count")
    assert deployment.event_count == 120


async def test_site_that_counted_nothing_keeps_no_claim(deployment):
    path = write_events(deployment.logs / "a.csv", 50)
    with pytest.raises(streambn.StreambnError):
        await deployment.run_site("first", path, format="parquet")
    await deployment.run_site("second", path)
    await deployment.assert_refusal("first", path, "second")


async def test_followed_directory_covers_later_files(deployment):
    async with deployment.follow_logs("live"):
        path = write_events(deployment.logs / "day/a.csv", 50, seed=1)
        await wait_for_event_count(deployment.coordinator, 51)
        for source in (path, path.parent, deployment.logs):
            await deployment.assert_refusal("other", source, "live")
        omitted_paths = [deployment.logs / name for name in (".hidden/b.csv", "c.txt", "../logs-2/d.csv")]
        await deployment.run_site("other", *(write_events(p, 100, seed) for seed, p in enumerate(omitted_paths, 2)))
    await deployment.assert_refusal("third", path, "live")
    await deployment.run_site("third", write_events(path, 70, seed=9).parent)
    assert deployment.event_count == 51 + 300 + 70


async def test_retired_site_keeps_its_followed_directory(tmp_path):
    options = {"bind": f"ipc://{tmp_path}/socket", "state_dir": tmp_path / "coordinator"}
    coordinator = await streambn.Coordinator(COIN, **options).__aenter__()
    deployment = Deployment(coordinator, tmp_path)
    path = write_events(deployment.logs / "a.csv", 5)
    site = await deployment.create_site("live", flush_interval=0.01, close_timeout=0.01).__aenter__()
    task = asyncio.create_task(site.read_sources([deployment.logs], follow=True))
    await wait_for_event_count(coordinator, 5)
    await coordinator.__aexit__(None, None, None)
    with pytest.raises(ResponseTimeoutError):
        await site.close()
    await task
    async with streambn.Coordinator(COIN, **options) as deployment.coordinator:
        async with streambn.Client(options["bind"]) as client:
            await client.retire_site("live")
        await deployment.assert_refusal("other", write_events(path.with_name("b.csv"), 9, seed=1), "live")


async def test_site_reads_without_the_coordinator_but_delivers_no_claimed_file(tmp_path):
    options = {"bind": f"ipc://{tmp_path}/socket", "state_dir": tmp_path / "coordinator"}
    shared_path, own_path = write_events(tmp_path / "a.csv", 50), write_events(tmp_path / "b.csv", 30, seed=1)
    async with streambn.Coordinator(COIN, **options) as coordinator:
        deployment = Deployment(coordinator, tmp_path)
        await deployment.run_site("history", shared_path)
        await asyncio.gather(deployment.run_site("east"), deployment.run_site("west"))
    runs = [deployment.run_site(*run, close_timeout=0.01) for run in (("east", shared_path), ("west", own_path))]
    assert [type(error) for error in await asyncio.gather(*runs, return_exceptions=True)] == [ResponseTimeoutError] * 2
    async with streambn.Coordinator(COIN, **options) as deployment.coordinator:
        await deployment.run_site("west")
        with pytest.raises(ProtocolError, match="belongs to site 'history'"):
            await deployment.run_site("east")
        assert deployment.event_count == 80


def test_samples_of_a_large_directory_and_of_a_part_intersect(tmp_path):
    for index in range(2 * MAX_FILE_CLAIMS):
        write_events(tmp_path / f"{index % 32}/{index}.csv", 1)
    whole, part = (select_file_claims(create_file_claims([str(p)], ReadOptions())) for p in (tmp_path, tmp_path / "7"))
    assert len(whole) == MAX_FILE_CLAIMS
    assert whole & part


@pytest.mark.system
def test_files_of_a_killed_follower_are_claimed_when_its_counts_are_delivered(workspace, coin_coordinator):
    logs = workspace.directory / "logs"
    write_events(logs / "a.csv", 5)
    site = workspace.start("site", "logs", "--name", "live", "--follow")
    workspace.wait_for_event_count(5)
    write_events(logs / "b.csv", 50, seed=1)
    workspace.wait_for_event_count(55)
    site.kill()
    site.wait()
    workspace.run("site", "--name", "live")
    message = workspace.get_error("site", "logs/b.csv", "--name", "other")
    assert "continue that site, with --name live and --state-dir set to" in message
