"""The lockstep replay against the production state machines."""

import numpy as np
import pytest

from benchmarks.reproduce import streams
from benchmarks.reproduce.replay import DitheredReplay, open_cluster
from benchmarks.reproduce.scenarios import create_scenario
from benchmarks.reproduce.update_counts import measure_dithered_updates
from streambn.networks.counting.cell_counter import CellCounter
from streambn.simulation import streams as production_streams
from streambn.simulation.in_process import simulate_in_process


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    assert streams._BLOCK_ENTRIES == production_streams._BLOCK_ENTRIES
    for module in (streams, production_streams):
        monkeypatch.setattr(module, "_BLOCK_ENTRIES", 7000)


@pytest.mark.parametrize(("network_name", "allocation", "site_count"), [("asia", "baseline", 5), ("alarm", "tight", 3)])
def test_replay_equals_the_state_machines_after_every_block(network_name, allocation, site_count):
    scenario = create_scenario(network_name, [100, 2500], allocation, site_count, seed=3)
    cluster, replay = open_cluster(scenario), DitheredReplay(scenario)
    counter = CellCounter(scenario.truth.network)
    index = streams.IncrementIndex(scenario.truth.network.cell_count, site_count)
    traffic = cluster.coordinator.traffic
    for codes, sites, _ in streams.iterate_event_blocks(scenario):
        for event, site in zip(codes, sites, strict=True):
            cluster.add_counts(scenario.site_names[site], counter.count_codes(event[np.newaxis]), 1)
        index.load_block(streams.compute_cell_indices(scenario.truth.network, codes), sites)
        replay.process_block(index)
        assert (replay.updates_up, replay.updates_down) == (traffic.updates_up, traffic.updates_down)
        assert replay.compute_estimates().tolist() == cluster.coordinator.registry.counter.compute_estimates().tolist()
    assert max(record.share.levels.max() for record in cluster.coordinator.registry.records.values()) >= 4


@pytest.mark.parametrize("allocation", ["exact", "tight"])
def test_measurements_equal_those_of_simulate(allocation):
    event_counts = [300, 1500]
    results = measure_dithered_updates.__wrapped__("asia", event_counts, [allocation], site_count=4)[allocation]
    expected = simulate_in_process(create_scenario("asia", event_counts, allocation, 4), lambda event_count: None)
    assert [(result.updates, result.max_log_error, result.mean_log_error_to_truth) for result in results] == [
        (result.updates_up + result.updates_down, result.max_log_error, result.mean_log_error_to_truth)
        for result in expected
    ]
