"""The commands against a real S3 server."""

import gzip
import io
import signal

import pyarrow.parquet
import pytest

from tests.events.seaweedfs import BUCKET, run_seaweedfs
from tests.processes import TIMEOUT, wait_until

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture
def reader_workspace(server, coin_workspace, coin_coordinator):
    credentials = {"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "reader"}
    coin_workspace.environment |= credentials | {"AWS_ENDPOINT_URL": server.endpoint}
    return coin_workspace


def encode_events(event_count, name):
    return ("source,coin\n" + f"{name},heads\n" * event_count).encode()


def test_prefix_is_counted_once_and_by_one_site(server, reader_workspace):
    parquet = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"coin": ["heads", "tails"] * 500}), parquet, row_group_size=100)
    objects = {
        "east/a b+c%20é.csv": encode_events(200_000, "a"),
        "east/day=1//b.csv.gz": gzip.compress(encode_events(10, "b")),
        "east/c.parquet": parquet.getvalue(),
        "east-2/d.csv": encode_events(5, "d"),
    }
    for key, content in objects.items():
        server.client.put_object(Bucket=BUCKET, Key=key, Body=content)
    for new_count in ("201,010", "0"):
        assert f" {new_count} new events" in reader_workspace.run("site", "s3://events/east", "--name", "east").stdout
    assert "belongs to site 'east'" in reader_workspace.get_error("site", "s3://events/east/c.parquet", "--name", "b")
    assert "5 new events" in reader_workspace.run("site", "s3://events/east-2", "--name", "b").stdout


@pytest.mark.parametrize(
    ("access_key", "secret_key", "message"),
    [
        ("stranger", "stranger", "(AccessDenied)"),
        ("reader", "wrong", "(SignatureDoesNotMatch)"),
        ("", "", "no AWS cred"),
    ],
)
def test_denial_names_its_cause(reader_workspace, access_key, secret_key, message):
    reader_workspace.environment |= {"AWS_ACCESS_KEY_ID": access_key, "AWS_SECRET_ACCESS_KEY": secret_key}
    assert message in reader_workspace.get_error("site", "s3://events/east", "--name", "east")


def test_stall_is_logged_and_outlasted_and_does_not_block_a_signal(server, reader_workspace):
    server.client.put_object(Bucket=BUCKET, Key="live/a.csv", Body=encode_events(3, "a"))
    site = reader_workspace.start("site", "s3://events/live", "--name", "live", "--follow")
    reader_workspace.wait_for_event_count(3)
    try:
        server.send_signal(signal.SIGSTOP)
        wait_until(lambda: "no response in 10 s" in site.log_path.read_text())
        server.send_signal(signal.SIGCONT)
        server.client.put_object(Bucket=BUCKET, Key="live/b.csv", Body=encode_events(4, "b"))
        reader_workspace.wait_for_event_count(7)
        server.send_signal(signal.SIGSTOP)
        site.terminate()
        assert site.wait(TIMEOUT) == 0
    finally:
        server.send_signal(signal.SIGCONT)
    # No further request ran to its timeout.
    assert site.log_path.read_text().count("no response") == 1
    assert reader_workspace.get_json("status")["sites"][0]["state"] == "closed"
