import pytest
from msgspec.structs import replace

from streambn import Network
from streambn.errors import LimitError, ProtocolError
from streambn.protocol.codec import decode_downstream, decode_upstream, encode_message
from streambn.protocol.reports import UNKNOWN_EPOCH, Welcome
from streambn.protocol.requests import RemoveCall, RetireCall, StatusCall
from tests.scripted import Script


@pytest.fixture
def script():
    return Script()


def get_site_states(script):
    return {site["name"]: site["state"] for site in script.send_call(StatusCall())["sites"]}


def test_repeated_hello_gets_the_same_welcome(script):
    site = script.start_site("east")
    [(route, frame)] = first_replies = script.send_frame(site.route, site.outbox[0])
    assert route == site.route
    assert isinstance(decode_downstream(frame), Welcome)
    assert script.send_frame(site.route, site.outbox[0]) == first_replies


def test_delayed_hello_ends_the_epoch_and_changes_no_record(script):
    first_run = script.start_site("east")
    delayed_hello = first_run.outbox[0]
    site = script.open_site("east", first_run.exchange_frames().stored).flush_events(4, 1)
    script.send_frame(first_run.route, delayed_hello)
    assert script.get_counts() == {"east": [4, 1]}
    site.machine.request_flush()
    site.add_events(1)
    [(_, reply)] = script.send_frame(site.route, site.outbox[0])
    assert decode_downstream(reply).code == UNKNOWN_EPOCH
    site.exchange_frames()
    assert script.get_counts() == {"east": [5, 1]}


def test_every_epoch_has_its_own_seed(script):
    site = script.open_site("east")
    seeds = [script.machine.registry.records["east"].share.seed]
    script.open_site("east", site.stored)
    script.open_site("west")
    seeds += [record.share.seed for record in script.machine.registry.records.values()]
    assert len(set(seeds)) == 3


def test_only_the_next_report_is_applied(script):
    site = script.open_site("east")
    frames = []
    for _ in range(2):
        site.machine.request_flush()
        site.add_events(1)
        frames.append(site.outbox.pop())
        replies = script.send_frame(site.route, frames[-1])
        script.deliver_frames(replies)
    assert script.send_frame(site.route, frames[1]) == replies
    assert script.send_frame(site.route, frames[0]) == []
    skipping_report = replace(decode_upstream(frames[1]), sequence=5, event_count=3)
    assert script.send_frame(site.route, encode_message(skipping_report)) == []
    assert script.get_counts() == {"east": [2, 0]}
    assert script.machine.traffic.updates_up == 2


def test_final_report_is_committed_and_its_ack_is_repeated(script):
    site = script.open_site("east").acquire_levels()
    site.add_events(1)
    site.request_close()
    replies = script.send_frame(site.route, site.outbox[0])
    assert script.send_frame(site.route, site.outbox[0]) == replies
    script.restart_coordinator()
    assert script.get_counts() == {"east": [10_002, 10_001]}
    assert get_site_states(script) == {"east": "closed"}
    assert script.query_heads()["epsilon"] == 0


@pytest.mark.parametrize(
    "changes",
    [
        {"cells": [2]},
        {"cells": [0, 0]},
        {"excesses": [100]},
        {"excesses": [0, 0]},
        {"excesses": b"\x81garbage"},
        {"event_count": 1, "cells": []},
    ],
)
def test_invalid_report_is_refused_and_changes_nothing(script, changes):
    site = script.open_site("east").flush_events(2)
    site.machine.request_flush()
    site.add_events(1)
    status = script.send_call(StatusCall())
    [(_, reply)] = script.send_frame(site.route, encode_message(replace(decode_upstream(site.outbox[0]), **changes)))
    assert decode_downstream(reply).code == "invalid_message"
    assert script.send_call(StatusCall()) == status
    site.exchange_frames()
    assert script.get_counts() == {"east": [3, 0]}


def test_silent_site_is_stale_after_15_seconds_and_duplicates_do_not_refresh_it(script):
    site = script.open_site("east")
    site.machine.request_flush()
    site.add_events(1)
    frame = site.outbox[0]
    site.exchange_frames()
    script.now = 14.9
    script.send_frame(site.route, frame)
    assert script.query_heads()["stale_sites"] == []
    script.now = 15
    assert script.query_heads()["stale_sites"] == ["east"]
    site.flush_events(0)
    assert script.query_heads()["stale_sites"] == []


@pytest.mark.parametrize("was_closed", [False, True])
def test_open_site_is_stale_from_a_restart_until_its_snapshot(script, was_closed):
    site = script.open_site("east")
    if was_closed:
        site.request_close()
        site = script.open_site("east", site.exchange_frames().stored)
    site.flush_events(3)
    script.restart_coordinator()
    assert script.query_heads()["stale_sites"] == ["east"]
    site.flush_events(0)
    assert (script.query_heads()["stale_sites"], script.get_counts()) == ([], {"east": [3, 0]})


def test_known_name_with_another_incarnation_is_refused_without_ending_the_epoch(script):
    site = script.open_site("east", host="alpha", state_directory="/data/east").flush_events(3)
    epoch = script.machine.registry.epochs_by_name["east"]
    with pytest.raises(ProtocolError, match=r"3 events.*'alpha'.*'/data/east'.*state_dir=.*replace="):
        script.open_site("east")
    site.flush_events(1)
    assert script.machine.registry.epochs_by_name["east"] is epoch


def test_site_with_counts_for_another_network_is_refused(script):
    site = script.open_site("east")
    script.stored.clear()
    script.restart_coordinator(Network({"coin": ["tails", "heads"]}))
    with pytest.raises(ProtocolError, match="another network"):
        site.flush_events(1)


def test_site_past_the_capacity_is_refused(script, monkeypatch):
    monkeypatch.setattr("streambn.coordinator.admission.MAX_SITE_CELLS", 4)
    script.open_site("a")
    late_site = script.start_site("b")
    late_site.exchange_frame()
    script.open_site("c")
    for site in (late_site, script.start_site("d")):
        with pytest.raises(LimitError, match="sites and cells"):
            site.exchange_frames()


def test_retired_site_keeps_its_counts_and_levels_and_can_reopen(script):
    site = script.open_site("east").acquire_levels()
    script.now = 100
    assert script.send_call(RetireCall("east"))["state"] == "retired"
    script.restart_coordinator()
    answer = script.query_heads(exact_timeout=1)
    assert (answer["event_count"], answer["epsilon"], answer["stale_sites"]) == (20_002, 0.1, [])
    site.flush_events(1)
    assert get_site_states(script) == {"east": "open"}


def test_removed_incarnation_is_refused_after_a_restart_until_it_replaces(script):
    site = script.open_site("east").flush_events(3)
    assert "Did you mean 'east'" in script.send_call(RemoveCall("eastt")).message
    assert script.send_call(RemoveCall("east"))["event_count"] == 3
    script.restart_coordinator()
    with pytest.raises(ProtocolError, match="was removed"):
        site.exchange_frames()
    assert script.get_counts() == {}
    script.open_site("east", site.stored, replace=True)
    assert script.get_counts() == {"east": [3, 0]}


@pytest.mark.parametrize("cause", ["removal", "replacement", "restart"])
def test_bounds_are_withheld_while_a_variance_exceeds_its_budget(script, cause):
    script.open_site("large").flush_events(10**6, 10**6)
    small = script.open_site("small").acquire_levels()
    assert script.query_heads()["epsilon"] == 0.1
    if cause == "removal":
        script.send_call(RemoveCall("large"))
    elif cause == "replacement":
        script.open_site("large", replace=True)
    else:
        script.store_changed_records()
        script.restart_coordinator(epsilon=0.001)
        small.machine.request_flush()
        small.run_timer()
    answer = script.query_heads()
    assert (answer["epsilon"], answer["lower"], answer["upper"], answer["awaited_sites"]) == (*[None] * 3, ["small"])
    small.exchange_frames()
    answer = script.query_heads()
    assert (answer["awaited_sites"], answer["lower"] <= 0.5 <= answer["upper"]) == ([], True)


def test_report_repeated_through_an_outage_leaves_the_site_stale(script):
    site = script.open_site("east")
    script.now = 1
    site.add_events(1)
    script.now = 600
    site.add_events(1000)
    site.exchange_frame()
    answer = script.query_heads()
    assert (answer["event_count"], answer["stale_sites"]) == (1, ["east"])
    site.exchange_frames()
    answer = script.query_heads()
    assert (answer["event_count"], answer["stale_sites"]) == (1001, [])


def test_running_site_cannot_end_the_epoch_of_its_replacement(script):
    site = script.open_site("east").flush_events(5)
    replacement = script.start_site("east", replace=True).exchange_frame()
    site.flush_events(1)
    replacement.exchange_frame()
    assert script.get_counts() == {"east": [0, 0]}
    script.now = site.machine.get_deadline()
    site.run_timer()
    with pytest.raises(ProtocolError, match="belongs to another site"):
        site.exchange_frames()


def test_replacement_without_a_snapshot_holds_the_name_for_15_seconds(script):
    site = script.open_site("east").flush_events(5)
    script.start_site("east", replace=True).exchange_frame()
    script.now = 14
    site.flush_events(1)
    assert script.get_counts() == {"east": [5, 0]}
    script.now = 15
    site.run_timer()
    site.exchange_frames()
    assert script.get_counts() == {"east": [6, 0]}
