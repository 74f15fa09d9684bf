import itertools

import pytest
from msgspec.structs import replace

from streambn.errors import ProtocolError
from streambn.protocol.codec import decode_downstream, decode_upstream, encode_message
from streambn.protocol.reports import UNKNOWN_EPOCH, Hello, Refusal
from streambn.sites.state_machine import CommitCheckpoint, ResetConnection, SendFrame
from tests.scripted import Script


@pytest.fixture
def script():
    return Script()


def test_counts_are_committed_before_they_are_reported(script):
    site = script.open_site("east")
    script.now = 0.5
    assert [type(instruction) for instruction in site.add_events(3, 1)] == [CommitCheckpoint, SendFrame]
    assert site.stored.counts.tolist() == [3, 1]


def test_reports_wait_for_the_flush_interval(script):
    site = script.open_site("east")
    script.now = 0.05
    assert site.add_events(1) == []
    script.now = site.machine.get_deadline()
    assert script.now == pytest.approx(0.1)
    site.run_timer()
    site.exchange_frames()
    assert script.get_counts() == {"east": [1, 0]}


def test_events_inside_a_bucket_are_committed_each_second_and_announced_by_the_heartbeat(script):
    site = script.open_site("east", flush_interval=0.1).acquire_levels()
    script.now = 0.5
    assert site.add_events(1) == []
    script.now = site.machine.get_deadline()
    assert (script.now, [type(instruction) for instruction in site.run_timer()]) == (1, [CommitCheckpoint])
    script.now = site.machine.get_deadline()
    site.run_timer()
    heartbeat = decode_upstream(site.outbox[0])
    assert (script.now, heartbeat.cells, heartbeat.event_count) == (5, [], 20_003)


def test_heartbeat_does_not_flush_before_a_long_flush_interval(script):
    site = script.open_site("east", flush_interval=60)
    site.add_events(4)
    script.now = 5
    site.run_timer()
    heartbeat = decode_upstream(site.outbox[0])
    assert (heartbeat.cells, heartbeat.event_count) == ([], 0)


def test_outage_repeats_one_report_with_backoff_and_then_merges_the_rest(script):
    site = script.open_site("east")
    script.now = 1
    site.add_events(1)
    send_times, reset_times = [], []
    while script.now < 600:
        script.now += 0.25
        kinds = [type(instruction) for instruction in site.add_events(0, 1)]
        send_times += [script.now] * (SendFrame in kinds)
        reset_times += [script.now] * (ResetConnection in kinds)
    delays = [later - earlier for earlier, later in itertools.pairwise(send_times)]
    assert len(set(site.outbox)) == 1
    assert delays[0] <= 2
    assert 2.5 <= min(delays[2:]) < max(delays[2:]) <= 5.25
    assert 21 <= reset_times[0] <= 27
    assert len(reset_times) == 4
    del site.outbox[1:]
    site.exchange_frames()
    assert script.get_counts() == {"east": [1, 2396]}
    # The snapshot, the repeated report, the merged report, and the heartbeat that follows a long silence.
    assert script.machine.registry.epochs_by_name["east"].sequence == 4


def test_flush_is_complete_only_after_a_report_that_follows_it(script):
    site = script.open_site("east")
    script.now = 1
    site.add_events(1)
    site.add_events(1)
    flush_number = site.machine.request_flush()
    site.exchange_frame()
    assert site.machine.acknowledged_flush < flush_number
    site.exchange_frames()
    assert site.machine.acknowledged_flush == flush_number
    assert script.get_counts() == {"east": [2, 0]}


def test_messages_for_other_nonces_and_epochs_are_ignored(script):
    site = script.start_site("east")
    [(_, welcome_frame)] = script.send_frame(site.route, site.outbox.pop())
    welcome = decode_downstream(welcome_frame)
    assert site.receive_frame(encode_message(replace(welcome, nonce=1))) == []
    assert site.receive_frame(encode_message(Refusal("name_conflict", "", 1))) == []
    site.receive_frame(welcome_frame)
    [(_, ack_frame)] = script.send_frame(site.route, site.outbox.pop())
    ack = decode_downstream(ack_frame)
    site.machine.request_flush()
    ignored = [welcome, replace(ack, epoch=1), replace(ack, sequence=2), Refusal(UNKNOWN_EPOCH, "", 1)]
    ignored += [replace(ack, indices=[0], levels=[1]), replace(ack, levels=[1])]
    for frame in [*map(encode_message, ignored), b"\xc1"]:
        assert site.receive_frame(frame) == []
    assert site.receive_frame(ack_frame) != []


def test_reconnection_triggers_a_report_that_discovers_a_restart(script):
    site = script.open_site("east").flush_events(2, 1)
    script.stored.clear()
    script.restart_coordinator()
    site.perform(site.machine.handle_connection(script.now))
    site.exchange_frames()
    assert script.get_counts() == {"east": [2, 1]}


def test_closing_site_needs_one_report_after_its_epoch_ends(script):
    site = script.open_site("east").acquire_levels()
    site.add_events(1)
    site.request_close()
    script.restart_coordinator()
    site.exchange_frame()
    assert isinstance(decode_upstream(site.outbox[0]), Hello)
    for _ in range(2):
        site.exchange_frame()
    assert site.machine.is_closed
    assert script.get_counts() == {"east": [10_002, 10_001]}


def test_restart_from_the_latest_checkpoint_continues(script):
    site = script.open_site("east").flush_events(2)
    script.open_site("east", script.open_site("east", site.stored).stored).flush_events(1, 1)
    assert script.get_counts() == {"east": [3, 1]}


def test_backup_from_earlier_in_the_recorded_run_has_diverged(script):
    site = script.open_site("east").flush_events(2)
    backup = site.stored
    site.flush_events(1)
    restored = script.start_site("east", backup)
    restored.add_events(50, 50)
    with pytest.raises(ProtocolError, match=r"diverged.*replace="):
        restored.exchange_frames()
    assert script.get_counts() == {"east": [3, 0]}


def test_original_has_diverged_once_its_copy_has_run(script):
    original = script.open_site("east").flush_events(2)
    script.open_site("east", original.stored).flush_events(1)
    with pytest.raises(ProtocolError, match="diverged"):
        original.flush_events(50, 50)
    assert script.get_counts() == {"east": [3, 0]}


def test_replace_applies_once(script):
    script.open_site("east").flush_events(5)
    first = script.open_site("east", replace=True).flush_events(1)
    script.open_site("east", replace=True).flush_events(0, 2)
    with pytest.raises(ProtocolError, match="belongs to another site"):
        first.flush_events(1)
    assert script.get_counts() == {"east": [0, 2]}


def test_sites_that_end_each_others_epochs_back_off_until_one_has_the_name(script):
    site, second_process = script.start_site("east"), script.start_site("east")
    for _ in range(2):
        site.exchange_frame()
        script.send_frame(second_process.route, second_process.outbox[0])
        site.exchange_frame()
    assert site.outbox == []
    assert 0 < site.machine.get_deadline() <= 2
    second_process.exchange_frames()
    script.now = site.machine.get_deadline()
    site.run_timer()
    with pytest.raises(ProtocolError, match="belongs to another site"):
        site.exchange_frames()
