"""`streambn aws instance`: the commands that the units on an EC2 instance run."""

import asyncio
import logging
import os
import sys
import time

import click

from streambn.cli.common.running import run_service, run_until_signal
from streambn.infra.artifacts import NETWORK_FILE_NAME
from streambn.infra.aws_api import AwsRegion
from streambn.infra.kafka_secrets import install_kafka_secret
from streambn.infra.keys import download_keys, mirror_public_keys
from streambn.infra.settings import COORDINATOR_NAME, find_kafka_config
from streambn.infra.user_data import ARTIFACT_DIRECTORY, STATE_DIRECTORY, InstanceConfiguration, read_configuration
from streambn.model import Model, load_model
from streambn.protocol.keys import SECRET_SUFFIX
from streambn.sites.service import Site

logger = logging.getLogger(__name__)

SIMULATED_EVENTS_PER_SECOND = 1000

_BATCHES_PER_SECOND = 4
_MIRROR_INTERVAL = 10.0
_KEY_DIRECTORY = STATE_DIRECTORY / "keys"
_SERVICE_DIRECTORY = STATE_DIRECTORY / "state"
_NETWORK_PATH = ARTIFACT_DIRECTORY / NETWORK_FILE_NAME


@click.group("instance", hidden=True)
def run_instance() -> None:
    """Run a service of an instance that `streambn aws up` has launched."""


@run_instance.command("serve")
def serve_node() -> None:
    """Run this instance's coordinator or site."""
    configuration = read_configuration()
    node = configuration.node
    # A restart does not depend on AWS. The secret key is the last file that `download_keys` writes.
    if not (_KEY_DIRECTORY / (node + SECRET_SUFFIX)).exists():
        download_keys(AwsRegion(configuration.region), configuration.deployment, node, _KEY_DIRECTORY)
    options = [f"--keys={_KEY_DIRECTORY}", f"--state-dir={_SERVICE_DIRECTORY}", *configuration.arguments]
    if node == COORDINATOR_NAME:
        arguments = ["coordinator", f"--bind={configuration.endpoint}", *options, str(_NETWORK_PATH)]
    elif source := configuration.source:
        if find_kafka_config(source):
            aws = AwsRegion(configuration.region)
            source = install_kafka_secret(aws, configuration.deployment, node, source, _KEY_DIRECTORY / "kafka")
        arguments = ["site", f"--connect={configuration.endpoint}", f"--name={node}", "--follow", *options]
        arguments.append(source)
    else:
        run_service(_simulate_site(configuration))
        return
    environment = os.environ | {"AWS_DEFAULT_REGION": configuration.region}
    os.execve(sys.executable, [sys.executable, "-I", "-m", "streambn", *arguments], environment)


@run_instance.command("mirror-keys")
def mirror_keys() -> None:
    """Keep the coordinator's public keys equal to those in Parameter Store."""
    configuration = read_configuration()
    aws = AwsRegion(configuration.region)
    while True:
        mirror_public_keys(aws, configuration.deployment, _KEY_DIRECTORY)
        time.sleep(_MIRROR_INTERVAL)


async def _simulate_site(configuration: InstanceConfiguration) -> None:
    model, name = load_model(_NETWORK_PATH), configuration.node
    async with Site(configuration.endpoint, name=name, state_dir=_SERVICE_DIRECTORY, keys=_KEY_DIRECTORY) as site:
        logger.info("Site %r is simulating events, after %d stored ones.", name, site.event_count)
        await run_until_signal(_add_simulated_events(site, model))


async def _add_simulated_events(site: Site, model: Model) -> None:
    # Without a seed, no event is a replay of another site's or of an earlier run's.
    while True:
        events = model.sample_events(SIMULATED_EVENTS_PER_SECOND // _BATCHES_PER_SECOND)
        await asyncio.gather(site.add_events(events), asyncio.sleep(1 / _BATCHES_PER_SECOND))
