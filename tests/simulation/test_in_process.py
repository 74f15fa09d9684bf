import pytest
from msgspec.structs import replace

from streambn import load_model
from streambn.simulation.in_process import simulate_in_process
from streambn.simulation.scenario import Scenario

# Zhang, Tirthapura and Cormode (ICDE 2018): the best allocation on ALARM with 30 sites and epsilon 0.1.
PUBLISHED_UPDATES = {5_000: 413_331, 50_000: 1_070_139, 500_000: 2_194_662}


def run_scenario(allocation="tight", **options):
    options = {"site_count": 3, "event_count": 3000, "batch_size": 7} | options
    return simulate_in_process(Scenario(load_model("alarm"), allocation, 0.1, 0.01, **options), lambda count: None)


@pytest.mark.parametrize(
    "event_count", [50_000, pytest.param(500_000, marks=[pytest.mark.system, pytest.mark.timeout(600)])]
)
def test_updates_are_at_least_3_times_fewer_than_published(event_count):
    report_counts = tuple(count for count in PUBLISHED_UPDATES if count < event_count)
    measurements = run_scenario(site_count=30, event_count=event_count, batch_size=1, report_counts=report_counts)
    assert [measurement.event_count for measurement in measurements] == [*report_counts, event_count]
    for measurement in measurements:
        assert 3 * (measurement.updates_up + measurement.updates_down) <= PUBLISHED_UPDATES[measurement.event_count]
        assert 0 < measurement.max_log_error <= 0.1


def test_seed_determines_the_result():
    first, repeated, other = (replace(run_scenario(seed=seed)[0], events_per_second=0) for seed in (1, 1, 2))
    assert first == repeated
    assert first != other


@pytest.mark.parametrize("batch_size", [1, 7, 10**9])
def test_exact_allocation_sends_each_changed_cell_and_has_no_error(batch_size):
    [measurement] = run_scenario("exact", batch_size=batch_size, skew=3)
    assert (measurement.updates_up, measurement.updates_down) == (measurement.exact_updates, 0)
    assert (measurement.updates_up == 37 * 3000) == (batch_size == 1)
    assert measurement.max_log_error == 0
    assert measurement.mean_log_error_to_truth > 0
