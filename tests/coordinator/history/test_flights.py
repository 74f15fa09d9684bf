import contextlib
import itertools

import pyarrow.compute as pc
import pytest

import streambn
from examples.score_flights import COLUMNS, read_flights


@pytest.mark.system
async def test_daily_records_show_the_blizzard_of_8_and_9_february():
    flights = read_flights().filter(pc.field("month") <= 2)
    first_week = flights.filter((pc.field("month") == 1) & (pc.field("day") <= 7))
    network = streambn.learn_network(first_week, include=COLUMNS, timezone="America/New_York")
    days = [(1, day) for day in range(1, 32)] + [(2, day) for day in range(1, 29)]
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        server = await enter(streambn.Coordinator(network, bind="tcp://127.0.0.1:0", history_interval=None))
        client = await enter(streambn.Client(server.endpoint))
        sites = {name: await enter(streambn.Site(server.endpoint, name=name)) for name in ("EWR", "JFK", "LGA")}
        times = [(await client.record_history()).time]
        for month, day in days:
            table = flights.filter((pc.field("month") == month) & (pc.field("day") == day))
            for name, site in sites.items():
                await site.add_events(table.filter(pc.field("origin") == name))
            times.append((await client.record_history()).time)
        changes = {
            day: (await client.compare_selection(since=since, until=until)).variables
            for day, (since, until) in zip(days, itertools.pairwise(times), strict=True)
        }
    # The variables derived from `time_hour`, such as the weekday, differ from the rest on every day.
    changes = {day: next(one for one in variables if one.name in COLUMNS[:-1]) for day, variables in changes.items()}
    assert set(sorted(days, key=lambda day: changes[day].divergence)[-2:]) == {(2, 8), (2, 9)}
    for change in (changes[2, 8], changes[2, 9]):
        assert (change.is_changed, change.cells[0].state) == (True, "(missing)")
