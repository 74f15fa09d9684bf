"""The conditions under which a site may create or replace a record."""

from collections import defaultdict
from collections.abc import Mapping, Set

from streambn.coordinator.migration.lineage import Lineage
from streambn.coordinator.records import SiteRecord
from streambn.errors import ProtocolError
from streambn.limits import MAX_SITE_CELLS, MAX_SITES, check_limit
from streambn.networks.network import Network
from streambn.protocol.reports import PARTITION_CONFLICT, SOURCE_CONFLICT, Claim, ClaimKind, Hello


def find_site_version(hello: Hello, lineage: Lineage) -> int:
    """Return the version of the network that the site has. A new site gets version 0, and then all migrations."""
    if hello.fingerprint is None:
        return 0
    if (version := lineage.find_version(hello.fingerprint, hello.version_id or hello.fingerprint)) is None:
        remedy = (
            "Repeat the migrations that the coordinator lacks"
            if hello.version_id
            else "Start the coordinator with the earlier network"
        )
        raise ProtocolError(
            f"Site {hello.name!r} counted its events for another network than the coordinator's: variables, states, "
            f"parents or settings differ. {remedy}, or give the site a new `state_dir=` and read its sources again.",
            "network_mismatch",
        )
    return version


def check_hello(
    hello: Hello, network: Network, records: Mapping[str, SiteRecord], removed_incarnations: Set[int]
) -> None:
    """Raise an error unless the site may replace the record under its name."""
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
    check_claims(hello, records)


def check_claims(hello: Hello, records: Mapping[str, SiteRecord]) -> None:
    """Refuse a claim that overlaps with another site's. One that the site holds already is not checked again."""
    own_record = records.get(hello.name)
    new_claims = defaultdict(list)
    for claim in hello.claims:
        if not (own_record and claim in own_record.claims and _is_exclusive(claim, own_record)):
            new_claims[claim.location].append(claim)
    for record in records.values() if new_claims else ():
        conflicts = [
            held
            for held in (record.claims if record is not own_record else ())
            if held.location in new_claims and _is_exclusive(held, record)
            for claim in new_claims[held.location]
            if claim.fingerprint.startswith(held.fingerprint) or held.fingerprint.startswith(claim.fingerprint)
        ]
        if conflicts:
            claim = min(conflicts, key=lambda claim: (claim.kind, claim.location, claim.source))
            raise ProtocolError(
                _describe_conflict(claim, record), SOURCE_CONFLICT if claim.fingerprint else PARTITION_CONFLICT
            )


def _is_exclusive(claim: Claim, record: SiteRecord) -> bool:
    if claim.kind is ClaimKind.READ or record.share.is_open:
        return claim.kind is not ClaimKind.READ
    # A site that closes claims the content of its followed paths instead. A retired one has not done so.
    return record.event_count > 0 and (claim.kind is ClaimKind.COUNTED or record.is_retired)


def _describe_conflict(claim: Claim, owner: SiteRecord) -> str:
    remedies = []
    if not claim.fingerprint:
        remedies.append("select other partitions with ?partitions=")
    if owner.state_directory:
        remedies.append(
            f"continue that site, with `name={owner.name}` and `state_dir=` set to {owner.state_directory!r} on host "
            f"{owner.host!r}"
        )
    remedies.append(f"drop its counts with `streambn sites remove {owner.name}`")
    if claim.fingerprint:
        remedies.append("if these are other events, pass `duplicates=count`")
    return (
        f"The source {claim.source or claim.location!r} belongs to site {owner.name!r}, so its events would be counted "
        f"twice. You can {'; or '.join(remedies)}."
    )


def check_capacity(network: Network, records: Mapping[str, SiteRecord]) -> None:
    site_count = len(records) + 1
    check_limit(site_count, MAX_SITES, "number of sites")
    check_limit(site_count * network.cell_count, MAX_SITE_CELLS, "product of sites and cells")
