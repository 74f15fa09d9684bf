import dataclasses

import pytest

from tests.faults.context import ViolationError
from tests.faults.mutations import HALF_LIFE_MUTATIONS, MUTATIONS
from tests.faults.schedules import CI_SEEDS, HALF_LIFE_CI_SEEDS, ScheduleError, run_schedule


@pytest.mark.parametrize("name", MUTATIONS | HALF_LIFE_MUTATIONS)
def test_simulation_detects_the_mutation(name):
    mutations, seeds = (MUTATIONS, CI_SEEDS) if name in MUTATIONS else (HALF_LIFE_MUTATIONS, HALF_LIFE_CI_SEEDS)
    with mutations[name].patch_method(), pytest.raises(ScheduleError) as failure:
        list(map(run_schedule, seeds))
    assert isinstance(failure.value.__cause__, ViolationError)


def test_mutation_that_no_longer_applies_is_an_error():
    mutation = dataclasses.replace(MUTATIONS["an ack is not repeated"], old_source="missing source")
    with pytest.raises(LookupError, match="_handle_report must contain"), mutation.patch_method():
        pass
