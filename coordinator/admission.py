"""The conditions under which a site may create or replace a record."""

from collections.abc import Mapping, Set

from streambn.coordinator.records import SiteRecord
from streambn.errors import ProtocolError
from streambn.limits import MAX_SITE_CELLS, MAX_SITES, check_limit
from streambn.networks.network import Network
from streambn.protocol.reports import PARTITION_CONFLICT, Hello


def check_hello(
    hello: Hello, network: Network, records: Mapping[str, SiteRecord], removed_incarnations: Set[int]
) -> None:
    """Raise an error unless the site may replace the record under its name."""
    if hello.fingerprint not in (None, network.fingerprint):
        raise ProtocolError(
            f"Site {hello.name!r} counted its events for another network than the coordinator's: variables, "
            "states, parents or settings differ. Start the coordinator with the earlier network, or give the site "
            "a new `state_dir=` and read its sources again.",
            "network_mismatch",
        )
    if hello.incarnation in removed_incarnations:
        raise ProtocolError(
            f"Site {hello.name!r} was removed from the coordinator. Pass `replace=True` to add this state "
            "directory's counts again, or use a new `state_dir=` to start from zero.",
            "removed",
        )
    record = records.get(hello.name)
    if record is None:
        check_capacity(network, records)
    elif record.incarnation != hello.incarnation and not hello.replace:
        location, remedy = "no state directory", "Pass"
        if record.state_directory:
            location = f"state directory {record.state_directory!r}"
            if (record.host, record.state_directory) == (hello.host, hello.state_directory):
                location += ", which has since been deleted or replaced"
            else:
                remedy = "Continue that site with `state_dir=`, or pass"
        raise ProtocolError(
            f"The name {hello.name!r} belongs to another site with {record.event_count:,} events, on host "
            f"{record.host!r} with {location}. {remedy} `replace=True` to discard its counts. "
            "Use another `name=` only for different events.",
            "name_conflict",
        )
    check_partitions(hello, records)


def check_partitions(hello: Hello, records: Mapping[str, SiteRecord]) -> None:
    for record in records.values() if hello.partitions else ():
        if record.name != hello.name and (shared_partitions := record.partitions & hello.partitions):
            raise ProtocolError(
                f"The partition {min(shared_partitions)!r} belongs to site {record.name!r}, so its events would be "
                "counted twice. Select other partitions with ?partitions=, or drop that site's counts with "
                f"`streambn sites remove {record.name}`.",
                PARTITION_CONFLICT,
            )


def check_capacity(network: Network, records: Mapping[str, SiteRecord]) -> None:
    site_count = len(records) + 1
    check_limit(site_count, MAX_SITES, "number of sites")
    check_limit(site_count * network.cell_count, MAX_SITE_CELLS, "product of sites and cells")
