import asyncio
import math

import numpy as np
import pytest

import streambn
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
