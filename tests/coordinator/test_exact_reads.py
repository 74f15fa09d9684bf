import numpy as np
import pytest
from msgspec.structs import replace

from streambn import Network
from streambn.protocol.codec import decode_upstream, encode_message
from streambn.protocol.requests import MAX_PENDING_REQUESTS, PosteriorCall, RetireCall
from tests.scripted import Script

CHAIN = Network({name: ["0", "1"] for name in "abc"}, edges=[("a", "b"), ("b", "c")])


@pytest.fixture
def script():
    return Script()


def request_counts(script, variables, timeout):
    """Return a list that will get the result."""
    results = []

    def handle_result(result, now):
        results.append(result)
        return []

    instructions = script.machine.reads.request_counts(variables, script.now + timeout, handle_result, script.now)
    script.deliver_frames(script.perform(instructions))
    return results


def test_exact_query_includes_unreported_events(script):
    east, west = script.open_site("east").acquire_levels(), script.open_site("west").acquire_levels()
    west.add_events(1)
    assert script.query_heads(exact_timeout=5) is None
    assert west.stored.event_count == 20_003
    east.exchange_frames()
    assert script.replies == []
    west.exchange_frames()
    [answer] = script.replies
    assert (answer["epsilon"], answer["delta"], answer["event_count"]) == (0, 0, 40_005)
    assert answer["lower"] == answer["upper"] == pytest.approx(20_003 / 40_005, rel=1e-12)


@pytest.mark.parametrize("half_life", [None, 100])
def test_exact_query_every_second_changes_no_report(half_life):
    def collect_reports(has_queries):
        script, rng, frames = Script(half_life), np.random.default_rng(1), []
        site = script.open_site("east")
        for step in range(2000):
            script.advance_clock(0.1)
            site.add_events(*rng.integers(1, 10, 2).tolist())
            while site.outbox:
                frames.append(site.outbox[0])
                site.exchange_frame()
            if has_queries and step % 10 == 0:
                script.query_heads(exact_timeout=5)
                site.exchange_frames()
                assert script.replies.pop()["event_count"] == site.machine.checkpoint.event_count
        return frames, script.machine.traffic.updates_down

    frames, grant_count = collect_reports(has_queries=True)
    assert grant_count > 0
    assert (frames, grant_count) == collect_reports(has_queries=False)


def test_query_reads_only_its_variables_and_their_ancestors(script):
    script.restart_coordinator(CHAIN)
    site = script.open_site("east")
    site.machine.add_counts(np.array([3, 1, 2, 1, 0, 1, 1, 1, 2, 0]), 4, script.now)
    script.send_call(PosteriorCall("b", {}, 5))
    assert decode_upstream(site.outbox[0]).counts == [3, 1, 2, 1, 0, 1]
    site.exchange_frame()
    assert script.replies[0]["distribution"]["0"]["probability"] == pytest.approx(0.5)


def test_concurrent_requests_get_their_own_variables(script):
    script.restart_coordinator(CHAIN)
    east, west = script.open_site("east"), script.open_site("west")
    east.machine.add_counts(np.array([3, 1, 2, 1, 0, 1, 1, 1, 2, 0]), 4, script.now)
    first, second = request_counts(script, [2], 5), request_counts(script, [0], 5)
    east.exchange_frames()
    west.exchange_frames()
    assert (first[0].cells.tolist(), first[0].readings["east"].counts.tolist()) == ([6, 7, 8, 9], [1, 1, 2, 0])
    assert (second[0].cells.tolist(), second[0].readings["east"].counts.tolist()) == ([0, 1], [3, 1])


def test_result_has_every_site_and_names_the_silent_ones(script):
    closed_site = script.open_site("closed").flush_events(5, 6)
    closed_site.request_close()
    closed_site.exchange_frames()
    east, silent_site = script.open_site("east").acquire_levels(), script.open_site("silent").acquire_levels()
    east.add_events(1)
    silent_site.add_events(1)
    # An earlier request that waits for the silent site must not keep a later one from reading the others.
    request_counts(script, None, 60)
    results = request_counts(script, None, 1)
    east.exchange_frames()
    script.advance_clock(1)
    [result] = results
    assert result.unanswered_sites == ["silent"]
    assert {name: (one.counts.tolist(), one.corrections is None) for name, one in result.readings.items()} == {
        "closed": ([5, 6], True),
        "east": ([10_002, 10_001], True),
        "silent": ([10_001, 10_001], False),
    }


def test_reply_that_predates_a_query_does_not_answer_it(script):
    site = script.open_site("east")
    script.query_heads(exact_timeout=5)
    site.add_events(7)
    script.query_heads(exact_timeout=5)
    script.query_heads(exact_timeout=5)
    site.exchange_frame()
    assert [answer["event_count"] for answer in script.replies] == [0]
    site.exchange_frame()
    assert [answer["event_count"] for answer in script.replies] == [0, 7, 7]


def test_lost_reply_is_requested_again(script):
    site = script.open_site("east").flush_events(2)
    script.query_heads(exact_timeout=5)
    site.outbox.clear()
    script.run_next_timer()
    site.exchange_frames()
    assert (script.now, script.replies[0]["event_count"]) == (2, 2)


def test_reads_of_many_sites_are_sent_in_batches(script):
    sites = [script.open_site(f"site-{index}") for index in range(100)]
    script.query_heads(exact_timeout=5)
    assert 0 < sum(len(site.outbox) for site in sites) < 100
    script.advance_clock(0.05)
    assert [len(site.outbox) for site in sites] == [1] * 100


@pytest.mark.parametrize("changes", [{"number": 2}, {"variables": []}, {"counts": [1]}, {"counts": [9]}])
def test_invalid_reply_is_refused_and_answers_nothing(script, changes):
    site = script.open_site("east").flush_events(2)
    script.query_heads(exact_timeout=5)
    [(route, frame)] = script.send_frame(
        site.route, encode_message(replace(decode_upstream(site.outbox[0]), **changes))
    )
    assert route == site.route
    assert b"invalid_message" in frame


def test_timeout_names_the_silent_site(script):
    east = script.open_site("east")
    script.open_site("west")
    script.query_heads(exact_timeout=5)
    east.exchange_frames()
    script.advance_clock(5)
    [refusal] = script.replies
    assert refusal.code == "site_timeout"
    assert "'west'" in refusal.message
    assert "'east'" not in refusal.message


def test_retiring_the_awaited_site_completes_the_read_without_claiming_exactness(script):
    script.open_site("east").acquire_levels()
    script.query_heads(exact_timeout=5)
    assert script.send_call(RetireCall("east"))["epsilon"] == 0.1


def test_waiting_queries_are_bounded(script):
    script.open_site("east")
    for _ in range(MAX_PENDING_REQUESTS):
        assert script.query_heads(exact_timeout=5) is None
    assert script.query_heads(exact_timeout=5).code == "busy"


def test_snapshot_that_predates_the_query_does_not_answer_it(script):
    site = script.start_site("east", script.open_site("east").stored).exchange_frame()
    site.add_events(7)
    script.query_heads(exact_timeout=5)
    site.exchange_frame()
    assert script.replies == []
    site.exchange_frames()
    assert [answer["event_count"] for answer in script.replies] == [7]
