"""The raw table readers on S3 objects, against moto on loopback."""

import gzip

import pandas as pd
import pytest

from streambn.errors import SourceError
from streambn.learners.training import train_classifier
from streambn.network_learning.learning import learn_network
from tests.events.s3_server import BUCKET, run_s3_server

pytestmark = pytest.mark.system

TABLE = pd.DataFrame({"sky": ["sun", "rain", "sun"] * 20, "wind": range(60), "play": ["yes", "no", "yes"] * 20})
PREFIX = f"s3://{BUCKET}/tables"


@pytest.fixture(scope="module")
def contents():
    return {
        "a.csv.gz": gzip.compress(TABLE[:20].to_csv(index=False).encode()),
        "b.jsonl": TABLE[20:40].to_json(orient="records", lines=True).encode(),
        "c.parquet": TABLE[40:].to_parquet(index=False),
    }


@pytest.fixture
def s3_server(contents):
    with run_s3_server() as server:
        for name, content in contents.items():
            server.put_object(f"tables/{name}", content)
        yield server


def test_objects_and_prefixes_give_the_model_of_the_pooled_rows(s3_server, contents):
    expected_json = train_classifier("naive-bayes", TABLE, "play").encode_json()
    for sources in ([f"{PREFIX}/{name}" for name in contents], [PREFIX, f"{PREFIX}/"]):
        model = train_classifier("naive-bayes", sources, "play")
        assert model.encode_json() == expected_json
        assert model.report.data_bytes == sum(map(len, contents.values()))
    assert model.predict(PREFIX).tolist() == model.predict(TABLE).tolist()


def test_local_worker_processes_read_objects(s3_server, contents, workspace):
    sources = [f"{PREFIX}/{name}" for name in contents]
    workspace.environment["AWS_ENDPOINT_URL"] = s3_server.endpoint
    report = workspace.get_json("classifier", "train", "knn", *sources, "--target", "play", "--output", "model.json")
    assert report["row_count"] == len(TABLE)


def test_network_is_learned_from_a_prefix(s3_server):
    assert learn_network(PREFIX).states == learn_network(TABLE).states


def test_corrupt_object_is_named(s3_server):
    with pytest.raises(SourceError, match=r"s3://events/bad\.parquet is not a complete Parquet"):
        learn_network(s3_server.put_object("bad.parquet", b"a,b\n1,2\n"))
