"""A site's Kafka properties, with the PEM files that they name, as one SecureString parameter."""

import base64
import logging
import re
import zlib
from pathlib import Path
from urllib.parse import quote

import msgspec

from streambn.errors import ParameterError, quote_text
from streambn.infra.aws_api import AwsError, AwsRegion, DeploymentError
from streambn.infra.deployment import Deployment, create_parameter, get_parameter_path, read_parameter
from streambn.infra.keys import write_key_file
from streambn.infra.settings import Settings, find_kafka_config
from streambn.tables.sources.kafka import read_properties, read_text_file

logger = logging.getLogger(__name__)

_PEM_PROPERTIES = ("ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.crl.location")
_WHEEL_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
_MAX_PARAMETER_BYTES = 8192
# Above 4 KB this selects the advanced tier, which is billed.
_TIER = "Intelligent-Tiering"


def get_kafka_secret_path(name: str, site: str) -> str:
    return get_parameter_path(name, "kafka", site)


def pack_kafka_secrets(settings: Settings) -> dict[str, str]:
    """Read the local files, and return the parameter's value for each site whose source has config=FILE."""
    paths = {site: find_kafka_config(settings.get_source(site)) for site in settings.sites}
    return {site: _pack_properties(path) for site, path in paths.items() if path}


def store_kafka_secrets(aws: AwsRegion, deployment: Deployment, secrets: dict[str, str]) -> None:
    """Create or update the parameters."""
    for site, value in secrets.items():
        path = get_kafka_secret_path(deployment.name, site)
        if create_parameter(aws, deployment, path, value, is_secret=True, Tier=_TIER) != value:
            aws.ssm.call_operation(
                "put_parameter", Name=path, Value=value, Type="SecureString", Tier=_TIER, Overwrite=True
            )


def install_kafka_secret(aws: AwsRegion, name: str, site: str, source: str, directory: Path) -> str:
    """Write the site's files into `directory`, and return `source` with its config=FILE pointing there."""
    config_path, parameter_path = directory / "client.properties", get_kafka_secret_path(name, site)
    try:
        if (value := read_parameter(aws, parameter_path)) is None:
            raise DeploymentError(f"The parameter {parameter_path} does not exist in {aws.name}.")
    except AwsError as error:
        if not config_path.exists():
            raise
        logger.warning("Using the Kafka properties of the last start. %s", error)
    else:
        properties = msgspec.json.decode(zlib.decompress(base64.b64decode(value)), type=dict[str, str])
        for key in properties.keys() & _PEM_PROPERTIES:
            write_key_file(directory / key, properties[key])
            properties[key] = str(directory / key)
        write_key_file(config_path, "".join(f"{key}={text}\n" for key, text in properties.items()))
    return re.sub(r"(?<=[?&]config=)[^&]*", quote(str(config_path)), source)


def _pack_properties(path: str) -> str:
    properties = read_properties(path)
    # librdkafka's default mechanism is GSSAPI.
    mechanism = properties.get("sasl.mechanism") or properties.get("sasl.mechanisms", "GSSAPI")
    if properties.get("security.protocol", "").lower().startswith("sasl") and mechanism not in _WHEEL_MECHANISMS:
        raise ParameterError(
            f"{path}: The instances' confluent-kafka wheel lacks the SASL mechanism {quote_text(mechanism)}. Set "
            f"sasl.mechanism to one of {', '.join(_WHEEL_MECHANISMS)}."
        )
    if properties.get("ssl.ca.location") == "probe":
        del properties["ssl.ca.location"]
    for key, value in properties.items():
        if key in _PEM_PROPERTIES:
            properties[key] = read_text_file(value)
        elif key.endswith((".location", ".file", ".paths")):
            raise ParameterError(
                f"{path}: An instance does not have the file of {key}. Only the PEM files of "
                f"{', '.join(_PEM_PROPERTIES)} are copied."
            )
    packed = base64.b64encode(zlib.compress(msgspec.json.encode(properties))).decode()
    if len(packed) > _MAX_PARAMETER_BYTES:
        raise ParameterError(
            f"{path} and its PEM files exceed {_MAX_PARAMETER_BYTES:,} bytes after compression. Give only the brokers' "
            "CA in ssl.ca.location, or omit it if that is a public CA."
        )
    return packed
