import random
import time

import pyarrow.csv
import pytest

from streambn import Estimator, blocking, load_model
from tests.processes import wait_until

ASIA = load_model("asia")
BATCH_SIZE = 200


@pytest.mark.system
def test_windows_equal_fit_across_kills_during_records(workspace):
    """Each site counts one growing file, so its events in a window are the rows between two event counts."""
    rng, endpoint = random.Random(1), f"ipc://{workspace.directory}/socket"
    events = {name: ASIA.sample_events(200 * BATCH_SIZE, seed) for seed, name in enumerate(["east", "west"])}
    row_counts = dict.fromkeys(events, 0)

    def append_rows():
        for name, table in events.items():
            with (workspace.directory / f"{name}.csv").open("ab") as file:
                options = pyarrow.csv.WriteOptions(include_header=not row_counts[name])
                pyarrow.csv.write_csv(batch := table.slice(row_counts[name], BATCH_SIZE), file, options)
            row_counts[name] += len(batch)

    def start_process(name):
        if name == "coordinator":
            return workspace.start_coordinator("asia", "--history-interval", 0.1, "--epsilon", 1, bind=endpoint)
        return workspace.start("site", f"{name}.csv", "--name", name, "--follow", "--timeout", 60)

    append_rows()
    processes = {name: start_process(name) for name in ["coordinator", *events]}
    with blocking.Client(endpoint, timeout=60) as client:

        def is_recorded():
            return any(record.event_count == sum(row_counts.values()) for record in client.get_history().records)

        for name in 2 * list(processes):
            wait_until(is_recorded)
            for _ in range(5):
                append_rows()
                time.sleep(0.05)
            # Records start at multiples of 0.1 s.
            time.sleep(-time.time() % 0.1 + rng.uniform(0, 0.01))
            processes[name].kill()
            processes[name].wait()
            append_rows()
            processes[name] = start_process(name)
        wait_until(is_recorded)

        records = client.get_history().records
        assert any(record.unanswered_sites for record in records)
        times = list({record.event_count: record.time for record in records}.values())
        assert len(times) > 6
        for name, table in events.items():
            start, since = 0, None
            for until in times:
                counts, estimator = client.get_counts(site=name, since=since, until=until), Estimator(ASIA)
                estimator.add_events(table.slice(start, counts.event_count))
                assert counts.cell_counts.tolist() == estimator.get_counts().cell_counts.tolist()
                start, since = start + counts.event_count, until
            assert start == row_counts[name]
