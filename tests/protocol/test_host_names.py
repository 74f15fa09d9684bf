"""Host names that resolve to loopback, through a hosts file that only the client's process sees."""

import json
import os
import subprocess

import pytest

from streambn.protocol.keys import create_key

MOUNT_SCRIPT = 'mount --bind hosts /etc/hosts && mount --bind nsswitch.conf /etc/nsswitch.conf && exec "$@"'
PREFIX = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT_SCRIPT, "sh"]


@pytest.mark.system
@pytest.mark.parametrize(
    ("addresses", "bound_host"),
    [(["::1"], "[::1]"), (["127.0.0.1", "::1"], "[::1]"), (["127.0.0.1", "::1"], "127.0.0.1")],
)
def test_host_name_reaches_a_coordinator_in_either_address_family(coin_workspace, addresses, bound_host):
    directory = coin_workspace.directory
    (directory / "hosts").write_text("".join(f"{address} hub.test\n" for address in addresses))
    (directory / "nsswitch.conf").write_text("hosts: files\n")
    if subprocess.run(["env", *PREFIX, "true"], cwd=directory, capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Mount namespaces are unavailable.")
    create_key(directory / "keys", "hub", ["coordinator"])
    create_key(directory / "keys", "analyst", ["reader"])
    coin_workspace.start_coordinator("coin.toml", "--keys", "keys", bind=f"tcp://{bound_host}:0")
    endpoint = f"tcp://hub.test:{coin_workspace.endpoint.rpartition(':')[2]}"
    result = coin_workspace.run("status", "--json", "--connect", endpoint, "--keys", "keys", prefix=PREFIX)
    assert json.loads(result.stdout)["event_count"] == 0
