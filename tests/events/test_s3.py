import asyncio
import bz2
import gzip
import io
import json
import lzma
import random
import threading

import pyarrow
import pyarrow.parquet
import pytest

import streambn
from streambn.errors import ParameterError, SourceError
from streambn.estimator import Estimator
from streambn.tables import parquet
from streambn.tables.sources import files, text
from streambn.tables.tracking import object_following
from tests.events.reference import HEADER, NETWORK, BackgroundReader, Store, draw_events, format_rows, wait_until
from tests.events.s3_server import run_s3_server

EVENTS = draw_events(random.Random(1), 1200)


@pytest.fixture
def server():
    with run_s3_server() as server:
        yield server


@pytest.fixture
def store():
    return Store(is_tracking=True)


def encode_csv(events):
    return (HEADER + format_rows(events)).encode()


def encode_parquet(events):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(events), buffer, row_group_size=50)
    return buffer.getvalue()


def allow_only_prefix(request):
    """Answer as S3 does to a role that may list and read only below east/, to which an absent key is denied."""
    is_allowed = request.args.get("prefix", "").startswith("east/") or request.path.startswith("/events/east/")
    return None if is_allowed else (403, "AccessDenied")


def test_every_format_is_counted_once_with_access_to_one_prefix(server, store):
    parts = [EVENTS[start : start + 200] for start in range(0, 1200, 200)]
    server.put_object("east/a b+c%20.csv", encode_csv(parts[0]))
    server.put_object("east/b.csv.gz", gzip.compress(encode_csv(parts[1])))
    server.put_object("east/day=1/c.csv.bz2", bz2.compress(encode_csv(parts[2])))
    server.put_object("east/d.jsonl.xz", lzma.compress("\n".join(map(json.dumps, parts[3])).encode()))
    server.put_object("east/e.csv.zst", pyarrow.compress(encode_csv(parts[4]), "zstd", asbytes=True))
    server.put_object("east/f.parquet", encode_parquet(parts[5]))
    for key in ("east/.hidden/g.csv", "east/_SUCCESS", "east/_temporary/i.csv", "east/empty/", "east-2/h.csv"):
        server.put_object(key, b"" if key.endswith("/") else encode_csv(EVENTS))
    server.get_error = allow_only_prefix
    store.read_sources("s3://events/east", "s3://events/east/b.csv.gz").assert_counts(EVENTS)
    server.requests.clear()
    store.read_sources("s3://events/east/").assert_counts(EVENTS)
    assert server.list_downloads() == []
    estimator = Estimator(NETWORK)
    estimator.add_events("s3://events/east")
    assert estimator.event_count == len(EVENTS)


def test_copies_and_extended_objects_recount_nothing(server, store, tmp_path):
    (tmp_path / "app.csv").write_bytes(encode_csv(EVENTS[:400]))
    store.read_sources(tmp_path / "app.csv")
    url = server.put_object("app.csv", encode_csv(EVENTS[:800]))
    store.read_sources(url, duplicates="skip").assert_counts(EVENTS[:800])
    server.put_object("app.csv", encode_csv(EVENTS) + b"no,hevy,\n")
    server.put_object("archive/copy.csv.gz", gzip.compress(encode_csv(EVENTS[:1000])))
    store.read_sources("s3://events", duplicates="skip").assert_counts(EVENTS)
    assert [(row.source, row.line) for row in store.rejected_rows] == [(url, 1202)]
    server.put_object("app.csv", encode_csv(EVENTS[::-1]))
    with pytest.raises(SourceError, match=r"Held, not counted: s3://events/app\.csv\. The content no longer"):
        store.read_sources(url)


@pytest.mark.parametrize(("prefetch_size", "request_counts"), [(2**24, range(1, 6)), (1, range(24, 30))])
def test_parquet_column_chunks_share_requests(server, store, monkeypatch, prefetch_size, request_counts):
    """The object has 24 row groups of 3 columns."""
    monkeypatch.setattr(parquet, "_PREFETCH_SIZE", prefetch_size)
    store.read_sources(server.put_object("a.parquet", encode_parquet(EVENTS))).assert_counts(EVENTS)
    assert len(server.list_downloads()) in request_counts


def test_small_object_is_recognised_after_compression(server, store):
    store.read_sources(server.put_object("east/app.csv", encode_csv(EVENTS[:3])))
    server.client.delete_object(Bucket="events", Key="east/app.csv")
    server.put_object("east/app.csv.1.gz", gzip.compress(encode_csv(EVENTS[:5])))
    store.read_sources("s3://events/east").assert_counts(EVENTS[:5])


@pytest.mark.parametrize(
    ("key", "compress"),
    [("b.csv", bytes), ("b.csv.gz", gzip.compress), ("b.csv.zst", lambda data: pyarrow.compress(data, "zstd", True))],
    ids=["plain", "gzip", "zstd"],
)
def test_failed_request_for_the_head_does_not_recount_a_copy(server, store, key, compress):
    store.read_sources(server.put_object("a.csv", encode_csv(EVENTS)))
    url = server.put_object(key, compress(encode_csv(EVENTS)))
    errors = [(400, "BadRequest")]
    server.get_error = lambda request: errors.pop() if errors and request.method == "GET" else None
    with pytest.raises(SourceError, match=r"Cannot read s3://events/b\.csv"):
        store.read_sources(url)
    store.read_sources(url, duplicates="skip").assert_counts(EVENTS)


def test_object_that_is_replaced_between_requests_is_not_mixed(server, store, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_SIZE", 8000)
    monkeypatch.setattr(files, "_MIN_REQUEST_SIZE", 8000)
    monkeypatch.setattr("streambn.events.batches._MAX_GROUP_SECONDS", 0)
    batches = store.create_batches([server.put_object("a.csv", encode_csv(EVENTS))])
    store.commit_batch(next(batches))
    server.put_object("a.csv", encode_csv(EVENTS[::-1]))
    with pytest.raises(SourceError, match="was replaced while it was being read"):
        list(map(store.commit_batch, batches))
    store.assert_counts(EVENTS[: store.event_count])


def test_following_downloads_each_object_once_and_survives_errors(server, store, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(object_following, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(object_following, "_CLOCK_TICK_SECONDS", 0)
    with BackgroundReader(store, "s3://events/east", tmp_path, follow=True) as reader:
        server.put_object("east/b.csv", encode_csv(EVENTS[:300]).rstrip())
        reader.wait_for_events(300)
        server.get_error = lambda request: (400, "BadRequest")
        wait_until(lambda: "The request is retried" in caplog.text)
        server.get_error = allow_only_prefix
        server.put_object("east/a.csv.gz", gzip.compress(encode_csv(EVENTS[300:600])))
        (tmp_path / "local.csv").write_bytes(encode_csv(EVENTS[600:900]))
        reader.wait_for_events(900)
        assert server.list_downloads() == ["east/b.csv", "east/a.csv.gz"]
        server.put_object("east/a.csv.gz", gzip.compress(encode_csv(EVENTS[300:600] + EVENTS[900:])))
        reader.wait_for_events(1200)
    store.assert_counts(EVENTS)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://absent/a.csv", "there is no bucket 'absent'"),
        ("s3://absent", "there is no bucket 'absent'"),
        ("s3://events/absent.csv", "s3://events/absent.csv does not exist"),
        ("s3://events/images", "has no event files"),
        ("s3://events/private/a.csv", "Access to s3://events/private/a.csv is denied.*s3:GetObject"),
    ],
)
def test_errors_name_the_cause(server, store, url, message):
    server.put_object("images/a.png", b"")
    server.get_error = lambda request: (403, "AccessDenied") if "private" in request.url else None
    with pytest.raises(SourceError, match=message):
        store.read_sources(url)


@pytest.mark.parametrize("url", ["s3://", "s3:///key", "s3://events/../key", "s3://a:b@events/key"])
def test_malformed_url_is_refused_without_a_request(server, store, url):
    server.requests.clear()
    with pytest.raises(ParameterError, match="must have the form s3://BUCKET/KEY"):
        store.read_sources(url)
    assert server.requests == []


@pytest.mark.parametrize("url", ["s3a://events/key", "gs://events/key"])
def test_other_url_scheme_is_refused(store, url):
    with pytest.raises(SourceError, match="unsupported URL scheme"):
        store.read_sources(url)


def test_denial_without_credentials_says_so(server, store, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    server.get_error = lambda request: (403, "AccessDenied")
    with pytest.raises(SourceError, match="There are no AWS credentials"):
        store.read_sources("s3://events/a.csv")


def test_profile_assumes_its_role(server, store, monkeypatch, tmp_path):
    url = server.put_object("a.csv", encode_csv(EVENTS))
    (tmp_path / "config").write_text(
        "[profile base]\naws_access_key_id = base\naws_secret_access_key = base\n"
        "[profile reader]\nrole_arn = arn:aws:iam::123456789012:role/reader\nsource_profile = base\n"
    )
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "reader")
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", server.endpoint)
    server.authorizations.clear()
    store.read_sources(url).assert_counts(EVENTS)
    signers = {authorization.partition("Credential=")[2][:4] for authorization in server.authorizations}
    assert signers == {"base", "ASIA"}
    assert "Credential=ASIA" in server.authorizations[-1]


def test_keys_with_empty_components_are_read(server, store):
    server.put_object("east/a.csv", encode_csv(EVENTS[:400]))
    server.put_object("east//a.csv", encode_csv(EVENTS[400:800]))
    url = server.put_object("east/day//b.parquet", encode_parquet(EVENTS[800:]))
    store.read_sources(url).assert_counts(EVENTS[800:])
    store.read_sources("s3://events/east").assert_counts(EVENTS)


@pytest.mark.parametrize(("key", "encode"), [("a.csv", encode_csv), ("a.parquet", encode_parquet)])
def test_archived_object_is_held_until_it_is_restored(server, store, key, encode):
    server.put_object(key, encode(EVENTS[:400]), StorageClass="GLACIER")
    server.put_object("b.csv", encode_csv(EVENTS[400:]))
    with pytest.raises(SourceError, match=f"Held, not counted: s3://events/{key}.* is archived"):
        store.read_sources("s3://events")
    store.assert_counts(EVENTS[400:])
    server.client.restore_object(Bucket="events", Key=key, RestoreRequest={"Days": 1})
    store.read_sources("s3://events").assert_counts(EVENTS)


def test_following_logs_each_failure_once(server, store, monkeypatch, caplog):
    monkeypatch.setattr(object_following, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(object_following, "_CLOCK_TICK_SECONDS", 0)
    server.put_object("east/a.csv", encode_csv(EVENTS[:400]), StorageClass="DEEP_ARCHIVE")
    server.put_object("east/b.csv", encode_csv(EVENTS[400:]))
    with BackgroundReader(store, "s3://events/east", follow=True) as reader:
        reader.wait_for_events(800)
        wait_until(lambda: server.list_downloads().count("east/a.csv") > 2)
        server.get_error = lambda request: (403, "AccessDenied") if "prefix" in request.args else None
        request_count = len(server.requests)
        wait_until(lambda: server.requests[request_count:].count(("GET", "/events")) > 3)
        server.get_error = lambda request: None
        server.client.restore_object(Bucket="events", Key="east/a.csv", RestoreRequest={"Days": 1})
        reader.wait_for_events(1200)
    assert (caplog.text.count("is archived"), caplog.text.count("is denied")) == (1, 1)


def test_server_errors_are_retried(server, store):
    url = server.put_object("a.parquet", encode_parquet(EVENTS))
    errors = [None, (503, "SlowDown")] * 3
    server.get_error = lambda request: errors.pop() if errors and request.method == "GET" else None
    store.read_sources(url).assert_counts(EVENTS)


@pytest.mark.parametrize("method", ["HEAD", "GET"])
async def test_site_closes_during_a_hung_request(server, method):
    url = server.put_object("a.parquet", encode_parquet(EVENTS))
    is_hung, is_released = threading.Event(), threading.Event()

    def hang_request(request):
        if request.method == method:
            is_hung.set()
            is_released.wait()

    async with streambn.Coordinator(NETWORK, bind="tcp://127.0.0.1:0") as coordinator:
        server.get_error = hang_request
        try:
            async with streambn.Site(coordinator.endpoint, name="east") as site:
                task = asyncio.create_task(site.read_sources([url]))
                await asyncio.to_thread(is_hung.wait)
                request_count = len(server.requests)
            await task
        finally:
            is_released.set()
        assert len(server.requests) == request_count
        assert [(site.state, site.event_count) for site in coordinator.get_status().sites] == [("closed", 0)]


@pytest.mark.system
def test_commands_read_objects(server, coin_workspace, coin_coordinator):
    workspace = coin_workspace
    workspace.environment["AWS_ENDPOINT_URL"] = server.endpoint
    url = server.put_object("east/a.csv", b"coin\nheads\ntails\nheads\nheads\n")
    assert "4 new events" in workspace.run("site", "s3://events/east", "--name", "east").stdout
    assert workspace.run("score", url).stdout.count("-0.28768") == 3
