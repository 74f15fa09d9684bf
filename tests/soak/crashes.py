"""Kills sites and their coordinator at random while files grow, then compares the result with `streambn fit`.

python -m tests.soak.crashes [--kills 100] [--seed 0] [--namespaces] [--migrations]
"""

import argparse
import contextlib
import json
import random
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from streambn import Network, load_network
from streambn.blocking import Client
from streambn.networks.formats.files import write_network_file
from streambn.protocol.keys import create_key
from tests.processes import TIMEOUT, Workspace, wait_until
from tests.soak.growing_file import GrowingFile
from tests.soak.namespaces import NamespaceHosts

SITE_NAMES = ["east", "north", "west"]
HUB = "hub"
_KILLS_PER_PARTITION = 20
# Long enough for a site to become stale and to reset its connection.
_PARTITION_SECONDS = 25


def _draw_successor(network, rng):
    def shuffle_names(names):
        return rng.sample(list(names), len(names))

    parents = {name: shuffle_names(names) for name, names in network.parents.items()}
    if children := [name for name in parents if parents[name]]:
        parents[rng.choice(children)].pop()
    return Network({name: shuffle_names(network.states[name]) for name in shuffle_names(network.variables)}, parents)


def _start_migration(workspace, network):
    """Return a future once the coordinator responds. The client repeats its request when the coordinator restarts."""
    client = Client(workspace.endpoint.replace("ipc://", f"ipc://{workspace.directory}/"), timeout=TIMEOUT)
    client.get_status()
    executor = ThreadPoolExecutor(1)
    future = executor.submit(client.migrate_network, network)
    executor.submit(client.close)
    executor.shutdown(wait=False)
    return future


def run_crashes(workspace, kill_count, seed, hosts=None, has_migrations=False):
    """Return the number of events, after asserting that each was counted exactly once.

    With `has_migrations`, every second kill is aimed at a migration that reorders the network and removes an arc.
    """
    rng = random.Random(seed)
    network = load_network("alarm")

    def get_prefix(name):
        return hosts.get_prefix(name) if hosts else ()

    def get_sites():
        status = json.loads(workspace.run("status", "--json", prefix=get_prefix(HUB)).stdout)
        return {site["name"]: site for site in status["sites"]}

    def start_process(name):
        if name == HUB:
            return workspace.start("coordinator", "alarm", "--bind", workspace.endpoint, prefix=get_prefix(HUB))
        return workspace.start("site", f"{name}.csv", "--name", name, "--follow", prefix=get_prefix(name))

    if hosts:
        workspace.environment["STREAMBN_KEYS"] = "keys"
        for name, role in {HUB: "coordinator", "analyst": "reader", **dict.fromkeys(SITE_NAMES, "site")}.items():
            create_key(workspace.directory / "keys", name, [role])
    workspace.environment["STREAMBN_TIMEOUT"] = str(TIMEOUT)
    files = {name: GrowingFile(workspace, f"{name}.csv", seed + i, 2000) for i, name in enumerate(SITE_NAMES)}
    # A port of the dynamic range could be taken by another process between two runs of the coordinator.
    bind = f"tcp://{hosts.addresses[HUB]}:7700" if hosts else "ipc://coordinator.sock"
    processes = {HUB: workspace.start_coordinator("alarm", bind=bind, prefix=get_prefix(HUB))}
    processes |= {name: start_process(name) for name in SITE_NAMES}
    wait_until(lambda: len(get_sites()) == len(SITE_NAMES))

    for kill_index in range(kill_count):
        if hosts and kill_index % _KILLS_PER_PARTITION == _KILLS_PER_PARTITION // 2:
            name = rng.choice(SITE_NAMES)
            hosts.set_partition(name, is_partitioned=True)
            time.sleep(_PARTITION_SECONDS)
            assert get_sites()[name]["state"] == "stale"
            hosts.set_partition(name, is_partitioned=False)
        time.sleep(rng.uniform(0.1, 1.5))
        name, migration = rng.choice(list(processes)), None
        if has_migrations and kill_index % 2 == 0:
            network, name = _draw_successor(network, rng), rng.choice([HUB, name])
            migration = _start_migration(workspace, network)
            time.sleep(rng.uniform(0, rng.choice([0.01, 0.05, 0.5])))
        processes[name].kill()
        assert processes[name].wait() == -signal.SIGKILL, processes[name].log_path.read_text()
        processes[name] = start_process(name)
        if migration:
            assert migration.result().is_applied

    for file in files.values():
        file.stop_writing()
    expected_counts = {name: file.event_count for name, file in files.items()}
    wait_until(lambda: {name: site["event_count"] for name, site in get_sites().items()} == expected_counts)
    for name in SITE_NAMES:
        wait_until(lambda name=name: "is reading" in processes[name].log_path.read_text())
        processes[name].terminate()
        assert processes[name].wait(TIMEOUT) == 0, processes[name].log_path.read_text()
    assert {name: site["event_count"] for name, site in get_sites().items()} == expected_counts
    # With a prior, equal CPDs require equal counts, and not just equal ratios.
    processes[HUB].kill()
    processes[HUB].wait()
    workspace.start_coordinator("alarm", "--prior", 1, bind=bind, prefix=get_prefix(HUB))
    workspace.run("export", "--output", "live.bif", prefix=get_prefix(HUB))
    write_network_file(workspace.directory / "last.toml", network, None)
    workspace.run("fit", "last.toml", *(file.path for file in files.values()), "--prior", 1, "--output", "fitted.bif")
    assert (workspace.directory / "live.bif").read_text() == (workspace.directory / "fitted.bif").read_text()
    return sum(expected_counts.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--namespaces", action="store_true", help="add keys, packet loss and partitions")
    modes.add_argument("--migrations", action="store_true", help="kill processes during migrations")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        NamespaceHosts([HUB, *SITE_NAMES]) if arguments.namespaces else contextlib.nullcontext() as namespace_hosts,
        Workspace(Path(directory)) as main_workspace,
    ):
        event_count = run_crashes(
            main_workspace, arguments.kills, arguments.seed, namespace_hosts, arguments.migrations
        )
    print(f"After {arguments.kills} kills, the counts of {event_count:,} events equal those of fit.")
