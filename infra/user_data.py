"""An instance's configuration, and the user data that installs it.

The scripts and units in templates/ are constant. Every variable value is in one JSON file, which crosses the shell as
base64, so no text of the user's is ever parsed by bash or systemd.
"""

import base64
from importlib.resources import files
from pathlib import Path

import msgspec
from msgspec import Struct

from streambn.infra.deployment import COORDINATOR_PORT, DASHBOARD_PORT, Deployment
from streambn.infra.settings import COORDINATOR_NAME
from streambn.limits import check_limit
from streambn.tables.tracking.offsets import KAFKA_SCHEME

CONFIGURATION_PATH = Path("/etc/streambn/instance.json")
ARTIFACT_DIRECTORY = Path("/opt/streambn/artifacts")
STATE_DIRECTORY = Path("/var/lib/streambn")
MAX_USER_DATA_BYTES = 16 * 1024

_DIRECTORY_BY_SUFFIX = {".service": "/etc/systemd/system", ".sh": "/etc/streambn", ".py": "/etc/streambn"}


class InstanceConfiguration(Struct, frozen=True, kw_only=True):
    """`endpoint` is where the coordinator binds, or where a site connects. `artifact_keys` are SHA256/FILE_NAME."""

    region: str
    deployment: str
    node: str
    bucket: str
    artifact_keys: list[str]
    extras: list[str]
    endpoint: str
    source: str | None
    arguments: tuple[str, ...]


def read_configuration() -> InstanceConfiguration:
    return msgspec.json.decode(CONFIGURATION_PATH.read_bytes(), type=InstanceConfiguration)


def render_user_data(deployment: Deployment, node: str, artifact_keys: list[str], endpoint: str | None) -> str:
    """Return a node's boot script. `endpoint` is the coordinator's, or None for the coordinator itself."""
    settings, is_coordinator = deployment.settings, node == COORDINATOR_NAME
    source = settings.get_source(node)
    http_arguments = (f"--http=127.0.0.1:{DASHBOARD_PORT}",) if deployment.has_dashboard else ()
    configuration = InstanceConfiguration(
        region=deployment.region,
        deployment=deployment.name,
        node=node,
        bucket=deployment.resource_name,
        artifact_keys=artifact_keys,
        extras=["aws", "kafka"] if source and source.startswith(KAFKA_SCHEME) else ["aws"],
        endpoint=endpoint or f"tcp://0.0.0.0:{COORDINATOR_PORT}",
        source=source,
        arguments=settings.coordinator_arguments + http_arguments if is_coordinator else settings.site_arguments,
    )
    encoded_configuration = base64.b64encode(msgspec.json.encode(configuration)).decode()
    lines = ["#!/bin/bash", "set -euo pipefail", "umask 022", f"mkdir -p {CONFIGURATION_PATH.parent}"]
    lines += [f"# Downloads, as SHA-256/name: {' '.join(artifact_keys)}"]
    lines += [f"base64 --decode >{CONFIGURATION_PATH} <<<'{encoded_configuration}'"]
    file_names = ["install.sh", "install_package.py", "streambn-install.service", "streambn.service"]
    started_units = ["streambn-install.service"]
    if is_coordinator:
        file_names.append("streambn-keys.service")
    if deployment.expiry_time:
        lines.append(f"echo {deployment.expiry_time:d} >/etc/streambn/expiry-time")
        file_names += ["expire.sh", "streambn-expiry.service"]
        started_units.append("streambn-expiry.service")
    for name in file_names:
        text = files("streambn.infra").joinpath("templates", name).read_text()
        lines.append(f"cat >{_DIRECTORY_BY_SUFFIX[Path(name).suffix]}/{name} <<'END_OF_FILE'\n{text}END_OF_FILE")
    # cloud-init runs this script once. The slow steps are in a unit, which systemd repeats after a failure or reboot.
    lines += [f"systemctl enable --now --no-block {' '.join(started_units)}", "sync"]
    script = "\n".join(lines) + "\n"
    check_limit(len(script.encode()), MAX_USER_DATA_BYTES, "size of the user data in bytes")
    return script
