import numpy as np
import pytest

from streambn.sites.flush_schedule import FlushSchedule
from tests.scripted import Script


def compute_flush_times(row_times, new_cell_times=(), interval=None):
    schedule, flush_times, now = FlushSchedule(interval), [], 0
    for row_time in [*row_times, np.inf]:
        if schedule.get_deadline() < row_time:
            flush_times.append(max(now, schedule.get_deadline()))
            schedule.record_flush(flush_times[-1])
        now = row_time
        schedule.record_rows(now, has_new_cell=now in new_cell_times)
    return np.array(flush_times)


def draw_row_times(rate, seconds):
    return np.random.default_rng(1).exponential(1 / rate, int(rate * seconds)).cumsum()


@pytest.mark.parametrize(
    "row_times",
    [
        *(np.arange(0, 600, gap) for gap in (0.05, 0.2, 0.5, 1, 1.5)),
        *(draw_row_times(rate, 600) for rate in (3, 10, 50)),
    ],
)
def test_steady_stream_is_flushed_about_once_per_heartbeat(row_times):
    flush_times = compute_flush_times(row_times)
    assert np.diff(flush_times).max() <= 5 + 1e-9
    assert np.diff(flush_times[flush_times > 30]).mean() > 4.2


def test_burst_is_flushed_at_its_start_and_promptly_after_its_end():
    assert compute_flush_times(np.linspace(10, 12, 101)) == pytest.approx([10, 12.25])


def test_new_combination_is_flushed_at_once_but_at_most_ten_times_a_second():
    row_times = [index / 100 for index in range(300)]
    assert compute_flush_times(row_times, [1, 1.02])[:3] == pytest.approx([0, 1, 1.1])


@pytest.mark.parametrize("rate", [0.2, 1, 10])
def test_rows_before_and_after_an_idle_time_are_fresh_in_any_stream(rate):
    row_times = draw_row_times(rate, 300)
    row_times += 2 * (np.arange(len(row_times)) // 40)
    flush_times = compute_flush_times(row_times)
    delays, is_idle = flush_times[flush_times.searchsorted(row_times)] - row_times, np.diff(row_times) >= 2
    assert delays.max() <= 5
    assert delays[1:][is_idle].max() <= 0.1 + 1e-9
    assert delays[:-1][is_idle].max() <= 2 + 1e-9


def test_explicit_interval_ignores_new_combinations_and_idle_times():
    assert compute_flush_times([0, 1, 2, 9, 25], [1], interval=10).tolist() == [0, 10, 25]


def collect_report_times(script, site):
    report_times = []
    for _ in range(600):
        script.now += 0.1
        site.add_events(1, 1)
        report_times += [script.now] * len(site.outbox)
        site.exchange_frames()
    return report_times


def test_report_times_do_not_depend_on_levels():
    report_times = []
    for allocation in "exact", "tight":
        script = Script()
        script.restart_coordinator(allocation=allocation)
        report_times.append(collect_report_times(script, script.open_site("east").flush_events(10**6, 10**6)))
    assert script.machine.traffic.updates_up < 10
    assert report_times[0] == report_times[1]


def test_steady_stream_is_flushed_in_every_tick_of_a_short_half_life():
    script = Script(half_life=4)
    script.restart_coordinator(allocation="exact")
    assert np.diff(collect_report_times(script, script.open_site("east"))).max() < 1.11
