import asyncio
import math
import threading

import numpy as np
import pytest

import streambn
from streambn.events.em.streaming import StreamCounter
from tests.events.em.examples import RAIN_NETWORK, sample_rain_codes


def test_imputed_counts_reach_the_coordinator_and_outlast_restarts(tmp_path):
    codes = sample_rain_codes(6000)

    async def run_services(batches):
        async with streambn.Coordinator(
            RAIN_NETWORK, bind="tcp://127.0.0.1:0", state_dir=tmp_path / "c"
        ) as coordinator:
            if batches:
                async with streambn.Site(coordinator.endpoint, name="east", state_dir=tmp_path / "east") as site:
                    for batch in batches:
                        await site.add_events(batch)
                        await site.flush()
            async with streambn.Client(coordinator.endpoint) as client:
                return await client.get_status(), await client.get_probability({"traffic": "heavy"})

    asyncio.run(run_services([codes[:1000], codes[1000:3000]]))
    for batches in ([codes[3000:5990], codes[5990:]], []):
        status, answer = asyncio.run(run_services(batches))
        assert answer.probability == pytest.approx(codes[:, 1].mean(), abs=0.01)
        for variable in status.variables:
            assert (variable.skipped_share, variable.imputed_share) == (0, (codes < 0).sum() / len(codes))


async def test_imputed_values_do_not_narrow_credible_intervals():
    codes = sample_rain_codes(6000)
    codes[:3000, 0] = -1
    np.random.default_rng(0).shuffle(codes)
    observed_count = (codes[:, 0] >= 0).sum()
    async with streambn.Coordinator(RAIN_NETWORK, bind="tcp://127.0.0.1:0") as coordinator:
        async with streambn.Site(coordinator.endpoint, name="east") as site:
            await site.add_events(codes)
        async with streambn.Client(coordinator.endpoint) as client:
            for exact in (False, True):
                answer = await client.get_probability({"rain": "yes"}, exact=exact)
                standard_error = math.sqrt(answer.probability * (1 - answer.probability) / observed_count)
                assert answer.credible_upper - answer.credible_lower == pytest.approx(3.92 * standard_error, rel=0.02)


async def test_single_events_are_imputed_outside_the_event_loop(monkeypatch):
    counting_threads, count_codes = set(), StreamCounter.count_codes

    def record_thread(counter, codes):
        counting_threads.add(threading.current_thread())
        return count_codes(counter, codes)

    monkeypatch.setattr(StreamCounter, "count_codes", record_thread)
    codes = np.concatenate([[[-1, 1]], sample_rain_codes(5000)])
    async with (
        streambn.Coordinator(RAIN_NETWORK, bind="tcp://127.0.0.1:0") as coordinator,
        streambn.Client(coordinator.endpoint) as client,
    ):
        async with streambn.Site(coordinator.endpoint, name="east") as site:
            for event_count, (rain, traffic) in enumerate(codes.tolist(), 1):
                await site.add_events({"rain": ["no", "yes", None][rain], "traffic": ["light", "heavy"][traffic]})
                assert site.event_count == event_count
                if event_count % 2000 == 0:
                    await site.flush()
                    assert (await client.get_status()).event_count == event_count
        answer = await client.get_probability({"traffic": "heavy"})
    assert (answer.event_count, answer.probability) == (len(codes), pytest.approx(codes[:, 1].mean(), abs=0.01))
    assert counting_threads
    assert threading.current_thread() not in counting_threads
