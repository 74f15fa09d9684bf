import pytest

from streambn.errors import ProtocolError
from streambn.protocol.reports import Claim
from tests.scripted import Script


def start_claim(script, site, partitions):
    """Deliver the claim's hello and its reply, so that the snapshot is in the site's outbox."""
    site.machine.request_claims(frozenset(map(Claim, partitions)))
    site.run_timer()
    script.deliver_frames(script.send_frame(site.route, site.outbox.pop()))


def test_simultaneous_claims_have_one_winner_that_survives_a_restart():
    script = Script()
    east, west = script.open_site("east"), script.open_site("west")
    start_claim(script, east, ["a", "b"])
    start_claim(script, west, ["b", "c"])
    east.exchange_frames()
    west.exchange_frames()
    assert east.machine.claim_error is None
    assert "'b' belongs to site 'east'" in str(west.machine.claim_error)
    script.restart_coordinator()
    claims = {name: record.claims for name, record in script.stored.items()}
    assert claims == {"east": {Claim("a"), Claim("b")}, "west": set()}


def test_site_with_counts_from_another_sites_partition_is_refused():
    script = Script()
    script.open_site("east", claims=[Claim("a")])
    with pytest.raises(ProtocolError, match="counted twice"):
        script.open_site("west", claims=[Claim("a")])
    assert list(script.get_counts()) == ["east"]
