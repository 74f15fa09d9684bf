"""What the user asks of a deployment, and its validation."""

import ipaddress
import math
import re
from collections.abc import Iterable

from msgspec import Struct

from streambn.errors import EndpointError, ParameterError, quote_text
from streambn.protocol.endpoints import resolve_endpoint
from streambn.tables.sources.kafka import parse_topic_url
from streambn.tables.sources.s3 import validate_object_url
from streambn.tables.sources.s3_client import S3_SCHEME
from streambn.tables.tracking.offsets import KAFKA_SCHEME

COORDINATOR_NAME = "coordinator"
DEFAULT_INSTANCE_TYPE = "t3.small"
DEFAULT_MAX_HOURS = 2.0
MAX_DEPLOYED_SITES = 50
SITE_PLACEHOLDER = "{site}"

_MIN_PREFIX_LENGTH = 16
_PRIVATE_RANGES = tuple(map(ipaddress.IPv4Network, ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16")))
_MAX_HOURS = 24 * 365
_MAX_SOURCE_BYTES = 512
_NAME_PATTERN = re.compile(r"[a-z][a-z0-9-]{0,23}")
# Loopback, wildcard and IPv6 addresses.
_UNREACHABLE_HOST_PATTERN = re.compile(r"tcp://(127\.[\d.]+|0\.0\.0\.0|\*|\[.*\]):")
_SITE_NAME_PATTERN = re.compile(r"\w[\w.-]{0,31}", re.ASCII)


class Settings(Struct, frozen=True, kw_only=True):
    """The options that cannot change once a deployment exists.

    Attributes:
        source: An s3:// or kafka:// URL with `SITE_PLACEHOLDER`, or None for simulated events.
        connect: The endpoint of an existing coordinator, or None to deploy one.
        max_hours: The lifetime of the instances, or None for no limit.
        coordinator_arguments: Further arguments of `streambn coordinator`.
        site_arguments: Further arguments of `streambn site`.
    """

    name: str
    sites: tuple[str, ...]
    instance_type: str = DEFAULT_INSTANCE_TYPE
    subnet: str | None = None
    source: str | None = None
    connect: str | None = None
    max_hours: float | None = None
    coordinator_arguments: tuple[str, ...] = ()
    site_arguments: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        validate_deployment_name(self.name)
        self._validate_sites()
        self._validate_source()
        if self.max_hours is not None and not 0 < self.max_hours <= _MAX_HOURS:
            raise ParameterError(f"--max-hours must be above 0 and at most {_MAX_HOURS}, not {self.max_hours:g}.")

    @property
    def admin_name(self) -> str:
        return f"{self.name}-admin"

    @property
    def nodes(self) -> tuple[str, ...]:
        """The name of each instance, in the order of launch."""
        return self.sites if self.connect else (COORDINATOR_NAME, *self.sites)

    def get_source(self, node: str) -> str | None:
        return self.source.replace(SITE_PLACEHOLDER, node) if self.source and node in self.sites else None

    def format_option(self, field: str) -> str:
        """Return the value of `field` in terms of the options of `streambn aws up`."""
        value, option = getattr(self, field), f"--{field.replace('_', '-')}"
        if field.endswith("_arguments"):
            return " ".join(value) or f"default {field.removesuffix('_arguments')} options"
        if value is None:
            return f"{option}=inf" if field == "max_hours" else f"no {option}"
        return f"{option}={','.join(value) if field == 'sites' else value}"

    def _validate_sites(self) -> None:
        _check_site_count(len(self.sites))
        used_names = {COORDINATOR_NAME, self.admin_name}
        for site in self.sites:
            if not _SITE_NAME_PATTERN.fullmatch(site):
                raise ParameterError(
                    f"Invalid site name {quote_text(site)} in --sites. Use 1 to 32 ASCII letters, digits, "
                    "underscores, dots or hyphens, starting with neither of the last two."
                )
            if site.lower() in used_names:
                raise ParameterError(f"The site name {site!r} in --sites is repeated or reserved.")
            used_names.add(site.lower())

    def _validate_source(self) -> None:
        if self.source is None:
            return
        if not self.source.isprintable() or len(self.source.encode()) > _MAX_SOURCE_BYTES:
            raise ParameterError(f"--source must be printable text of at most {_MAX_SOURCE_BYTES} bytes.")
        if len(self.sites) > 1 and SITE_PLACEHOLDER not in self.source:
            raise ParameterError(
                f"--source must contain {SITE_PLACEHOLDER}, or every site would count the same events."
            )
        for source in filter(None, map(self.get_source, self.sites)):
            if source.startswith(KAFKA_SCHEME):
                parse_topic_url(source)
            elif source.startswith(S3_SCHEME):
                validate_object_url(source)
            else:
                raise ParameterError(
                    f"--source must be s3://BUCKET/PREFIX or kafka://BROKERS/TOPIC, not {quote_text(source)}. "
                    "A new instance has no local event files."
                )


def split_s3_url(source: str) -> tuple[str, str] | None:
    """Return the bucket and the key without a trailing slash, or None if `source` is not an S3 URL.

    >>> split_s3_url("s3://logs/events/east/")
    ('logs', 'events/east')
    """
    bucket, _, key = source.removeprefix(S3_SCHEME).partition("/")
    return (bucket, key.rstrip("/")) if source.startswith(S3_SCHEME) else None


def find_kafka_config(source: str | None) -> str | None:
    """Return the FILE of a Kafka source's config=FILE."""
    return parse_topic_url(source).config_path if source and source.startswith(KAFKA_SCHEME) else None


def validate_deployment_name(name: str) -> None:
    if not _NAME_PATTERN.fullmatch(name):
        raise ParameterError(
            f"Invalid --name {quote_text(name)}. Use 1 to 24 lowercase letters, digits or hyphens, starting with a "
            "letter."
        )


def parse_sites(name: str, text: str) -> tuple[str, ...]:
    """Return the site names for the value of --sites, which is a count or a list.

    >>> parse_sites("demo", "2"), parse_sites("demo", "east, west")
    (('demo-1', 'demo-2'), ('east', 'west'))
    """
    try:
        site_count = int(text)
    except ValueError:
        return tuple(site.strip() for site in text.split(","))
    _check_site_count(site_count)
    return tuple(f"{name}-{number}" for number in range(1, site_count + 1))


def _check_site_count(site_count: int) -> None:
    if not 1 <= site_count <= MAX_DEPLOYED_SITES:
        raise ParameterError(f"--sites must give 1 to {MAX_DEPLOYED_SITES} sites, not {site_count}.")


def select_max_hours(max_hours: float | None, source: str | None) -> float | None:
    """Apply the default lifetime, which only simulated deployments have. Infinity means no limit."""
    if max_hours is None:
        return None if source else DEFAULT_MAX_HOURS
    return None if max_hours == math.inf else max_hours


def parse_remote_endpoint(endpoint: str) -> str:
    """Return a TCP endpoint in canonical form."""
    try:
        resolved = resolve_endpoint(endpoint, is_bind=False, has_keys=True)
    except EndpointError as error:
        raise ParameterError(str(error)) from None
    if not resolved.startswith("tcp://"):
        raise ParameterError(f"--connect must be tcp://HOST:PORT, not {quote_text(endpoint)}.")
    if _UNREACHABLE_HOST_PATTERN.match(resolved):
        raise ParameterError(
            f"An instance cannot reach --connect {quote_text(endpoint)}. Give the coordinator's host name, or its "
            "IPv4 address as seen from EC2."
        )
    return resolved


def parse_cidrs(texts: Iterable[str]) -> tuple[str, ...]:
    """Return IPv4 ranges in canonical form. A bare address is a /32.

    >>> parse_cidrs(["203.0.113.7", "198.51.100.0/24"])
    ('198.51.100.0/24', '203.0.113.7/32')
    """
    cidrs = set()
    for text in texts:
        try:
            network = ipaddress.IPv4Network(text.strip())
        except ValueError as error:
            raise ParameterError(
                f"--allow-cidr {quote_text(text)} is not an IPv4 range such as 203.0.113.7/32: {error}."
            ) from None
        if network.prefixlen < _MIN_PREFIX_LENGTH or network.network_address.is_unspecified or network.is_loopback:
            raise ParameterError(
                f"--allow-cidr {network} is refused. Give this machine's public address, or a range of "
                f"/{_MIN_PREFIX_LENGTH} or narrower that contains it."
            )
        cidrs.add(network)
    # The commands connect to the coordinator's public address. A private range can only serve other clients in the VPC.
    if cidrs and all(any(map(cidr.subnet_of, _PRIVATE_RANGES)) for cidr in cidrs):
        raise ParameterError(
            f"--allow-cidr {min(cidrs)} is private, so it would not admit this machine. Give its public address, "
            "which `curl https://checkip.amazonaws.com` prints."
        )
    return tuple(sorted(map(str, cidrs)))
