"""A SeaweedFS server on loopback. Unlike moto, it verifies signatures and permissions."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.processes import wait_until

BUCKET = "events"
# Each access key is also its own secret key.
ACTIONS_BY_KEY = {"testing": ["Admin"], "reader": [f"Read:{BUCKET}", f"List:{BUCKET}"], "stranger": ["Read:other"]}


def _reserve_ports(names):
    with ExitStack() as stack:
        return {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}


@contextmanager
def run_seaweedfs(directory):
    """Yield the process, with the attributes `endpoint` and `client`. It has one empty bucket."""
    if not shutil.which("weed"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("SeaweedFS's program `weed` is absent.")
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": key}], "actions": actions}
        for key, actions in ACTIONS_BY_KEY.items()
    ]
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = _reserve_ports(f"{s}.port{suffix}" for s in ("master", "volume", "filer", "s3") for suffix in ("", ".grpc"))
    options = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": directory, "master.telemetry": "false"}
    options |= {"s3.config": "s3.json", "s3.port.iceberg": 0, "master.volumeSizeLimitMB": 16, "volume.max": 32}
    options |= {"filer.localSocket": "filer.socket", "s3.localSocket": "s3.socket"}
    command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    log_path = directory / "weed.log"
    with log_path.open("wb") as log, subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as process:
        process.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        config = Config(retries={"total_max_attempts": 1})
        process.client = client = boto3.client("s3", endpoint_url=process.endpoint, config=config)

        def create_bucket():
            assert process.poll() is None, log_path.read_text()
            with suppress(BotoCoreError, ClientError):
                return client.create_bucket(Bucket=BUCKET)

        try:
            wait_until(create_bucket)
            yield process
        finally:
            process.kill()
