"""The page's panels in Chromium. The tests share one coordinator, whose history has a change at one site."""

import asyncio
import contextlib
import json
import re
from types import SimpleNamespace
from urllib.parse import urlencode

import numpy as np
import pytest
import pytest_asyncio
from playwright.async_api import expect

import streambn
from streambn.answers import format_time
from streambn.networks.cpds import get_cpd_rows
from tests.coordinator.dashboard.conftest import create_coordinator, run_query

pytestmark = [pytest.mark.system, pytest.mark.asyncio(loop_scope="module")]

LONG_SITE_NAME = "site" * 15
HEBREW_NAME, ARABIC_NAME, SPACED_NAME = "שלום", "عمر", "a\u200cb\u3000c\xa0d"
BINARY_NAMES = ["weather", "delay", "rare", HEBREW_NAME, ARABIC_NAME, SPACED_NAME]
NETWORK = streambn.Network(
    dict.fromkeys(BINARY_NAMES, ("כן", "לא")) | {"wide": [f"state{index}" for index in range(21)]},
    edges=[("weather", "delay"), ("rare", "wide"), ("weather", "wide")],
)
PHONE_SIZE = {"width": 360, "height": 700}


def create_model(delay_probability):
    cpds = np.full(NETWORK.cell_count, 0.5)
    for name, row in [("delay", [delay_probability, 1 - delay_probability]), ("rare", [1, 0]), ("wide", 1 / 21)]:
        get_cpd_rows(NETWORK, cpds, NETWORK.variable_indices[name])[:] = row
    return streambn.Model(NETWORK, cpds)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def deployment():
    """Yield 16 records. In the interval that ends at `times[14]`, the CPD of `delay` differs at the site `east`."""
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        coordinator = await enter(create_coordinator(NETWORK, history_interval=None))
        client, times = await enter(streambn.Client(coordinator.endpoint)), []
        sites = [await enter(streambn.Site(coordinator.endpoint, name=name)) for name in ("east", LONG_SITE_NAME)]
        for period in range(16):
            for index, site in enumerate(sites):
                model = create_model(0.5 if (period, index) == (14, 0) else 0.1)
                await site.add_events(model.sample_events(500, seed=2 * period + index))
            times.append(format_time((await client.record_history()).time))

        async def add_events():
            await sites[0].add_events(create_model(0.1).sample_events(100, seed=99))
            await sites[0].flush()

        for site in sites:
            await site.flush()
        yield SimpleNamespace(url=coordinator.http_url, client=client, times=times, add_events=add_events)


async def open_page(page, deployment, event=None, given=(), **parameters):
    if event:
        parameters |= {"query": json.dumps({"event": [[event, ""]], "given": given, "do": []}), "answer": "probability"}
    await page.goto(f"{deployment.url}#{urlencode(parameters)}")


async def test_changes_lead_to_the_site_and_the_cpd_of_the_interval(page, deployment):
    await open_page(page, deployment, "delay")
    await expect(page.locator("#change-summary")).to_contain_text("no change was detected")
    await expect(page.locator("#graph .changed")).to_have_count(0)
    await page.locator("#heatmap .cells .changed").click()
    await expect(page.locator("#change-summary")).to_contain_text(re.compile("the 1,000 events .* delay changed"))
    await expect(page.locator("#graph .changed.selected text")).to_have_text("delay")
    await expect(page.locator("#change-sites tbody tr").first).to_have_text(re.compile("east500.* in delay.* in delay"))
    window = {"since": deployment.times[13], "until": deployment.times[14]}
    for locator, given in [("#cpd-rows td", {"weather": "כן"}), ("#answer strong", {})]:
        value = (await deployment.client.get_posterior("delay", given, **window)).distribution["כן"]
        await expect(page.locator(locator).first).to_have_text(f"{value.probability:#.4g}")
    await expect(page.locator("#cpd-window")).to_contain_text(f"until {window['until'][:19].replace('T', ' ')}")
    await expect(page.locator("#marginal-notes")).to_contain_text("exact counts of 1,000 events")

    await page.locator("#until").select_option("")
    await expect(page.locator("#answer")).to_contain_text("exact counts of 2,000 events")
    await page.get_by_role("button", name="Back to now").click()
    await expect(page.locator("#cpd-window")).to_be_hidden()
    await expect(page.locator("#answer")).not_to_contain_text("counted")


async def test_intervals_are_paged_on_a_phone(page, deployment):
    await page.set_viewport_size(PHONE_SIZE)
    await open_page(page, deployment)
    last_cell = page.locator("#heatmap .cells button").last
    for button, index in [("Earlier", 3), ("Later", 15)]:
        await page.get_by_role("button", name=button).click()
        await expect(last_cell).to_have_attribute("data-until", re.compile(deployment.times[index][:-1]))


async def test_marginals_follow_the_evidence(page, deployment):
    await open_page(page, deployment, variable="delay")
    await expect(page.locator("#marginal-cards article")).to_have_count(7)
    await page.get_by_role("button", name="Use as evidence").click()
    await expect(page.locator("#marginal-conditions")).to_have_text("given delay = כן")
    await expect(page.locator("#marginal-cards article")).to_have_count(6)
    marginals = await deployment.client.get_marginals(given={"delay": "כן"})
    expected = [f"{value.probability:#.4g}" for value in marginals["weather"].distribution.values()]
    await expect(page.locator("#marginal-cards article", has_text="weather").locator(".number")).to_have_text(expected)
    card = page.locator("#marginal-cards article", has_text="16 others")
    assert sum(map(float, await card.locator(".number").all_text_contents())) == pytest.approx(1, abs=1e-3)


async def test_no_table_hides_content(page, deployment):
    await open_page(page, deployment, "wide", variable="wide")
    await expect(page.locator("#answer tbody tr")).to_have_count(21)
    await expect(page.locator("#cpd-rows")).to_contain_text("no data")
    await expect(page.locator("#site-rows")).to_contain_text(LONG_SITE_NAME)
    for size in (page.viewport_size, PHONE_SIZE):
        await page.set_viewport_size(size)
        for frame in await page.locator(".table-frame").all():
            for axis in ("Width", "Height"):
                await wait_for_property(frame, f"e => e.scroll{axis} <= e.client{axis}")
        await wait_for_property(page.locator("html"), "e => e.scrollWidth <= e.clientWidth")


async def wait_for_property(locator, predicate):
    for _ in range(100):
        if await locator.evaluate(predicate):
            return
        await asyncio.sleep(0.1)
    pytest.fail(f"{locator} does not satisfy {predicate}.")


async def test_probabilities_near_0_and_1_keep_their_digits(page, deployment):
    await open_page(page, deployment)
    texts = await page.evaluate(
        "async values => values.map((await import('./static/format.js')).formatProbability)",
        [0, 0.00014, 0.5, 0.9994, 0.99997, 1 - 2.5e-9, 1 - 2**-53, 1],
    )
    assert texts == ["0", "1.40e-4", "0.5000", "0.99940", "0.999970", "0.9999999975", "1", "1"]


async def test_names_of_any_script_keep_their_characters_and_order(page, deployment):
    await open_page(page, deployment, HEBREW_NAME, [[ARABIC_NAME, "כן"], ["delay", "לא"]])
    names = page.locator("#answer h3 bdi")
    await expect(names).to_have_text([HEBREW_NAME, ARABIC_NAME, "כן", "delay", "לא"])
    positions = [(await name.bounding_box())["x"] for name in await names.all()]
    assert positions == sorted(positions)
    await expect(page.locator("#graph text")).to_have_count(7)
    assert await page.locator("#graph text").all_text_contents() == list(NETWORK.variables)


async def test_repeated_search_selects_again_or_the_next_match(page, deployment):
    await open_page(page, deployment)
    search, selection = page.get_by_label("Find a variable"), page.locator(".variable.selected text")
    await search.fill("rare")
    for _ in range(2):
        await search.press("Enter")
        await expect(selection).to_have_text("rare")
        await page.locator('.variable[data-name="delay"]').click()
    await search.fill("w")
    for expected in ("weather", "wide", "weather"):
        await search.press("Enter")
        await expect(selection).to_have_text(expected)


async def test_reload_keeps_the_selection(page, deployment):
    await open_page(page, deployment)
    await page.locator('.variable[data-name="delay"]').click()
    await page.get_by_label("State of weather").select_option("לא")
    await page.get_by_role("button", name="Use as evidence").click()
    await page.locator("#until").select_option(index=2)
    await run_query(page)
    await page.reload()
    await expect(page.locator(".variable.selected text")).to_have_text("delay")
    await expect(page.locator("#cpd-rows th")).to_have_text(["לא"])
    await expect(page.locator("#answer h3")).to_have_text("P(wide | delay = כן)")
    await expect(page.locator("#answer")).to_contain_text("exact counts of 15,000 events")


async def test_invalid_url_parameters_leave_the_page_usable(page, deployment):
    await open_page(page, deployment, "absent", variable="absent", period="1y", since="2001-01-01T00:00Z")
    await expect(page.locator("#cpd-rows")).to_contain_text("before the first history record")
    await expect(page.locator("#connection")).to_have_text("Live")
    await page.get_by_role("button", name="Back to now").click()
    await expect(page.locator("#cpd-rows tr")).to_have_count(4)


async def test_late_answer_has_its_request_time_and_says_what_it_lacks(page, deployment):
    await open_page(page, deployment)
    await expect(page.locator("#marginal-cards article")).to_have_count(7)
    release_times = []

    async def delay_response(route):
        response, event_count = await route.fetch(), await page.locator("#event-count").text_content()
        await deployment.add_events()
        await expect(page.locator("#event-count")).not_to_have_text(event_count)
        release_times.append(await page.evaluate("new Date().toISOString()"))
        await route.fulfill(response=response)

    await page.route("**/api/query*", delay_response, times=1)
    answer = await run_query(page)
    assert await answer.locator("time").get_attribute("datetime") < release_times[0]
    await expect(page.locator("#answer-age")).to_contain_text("lacks the latest 100 events")
    await page.get_by_role("button", name="Add evidence").click()
    await expect(page.locator("#answer-age")).to_contain_text("The form has changed")


@pytest.mark.parametrize("selector", ["#site-rows th", "#event-count"])
async def test_polling_keeps_selected_text(page, deployment, selector):
    await open_page(page, deployment)
    element, site_events = page.locator(selector).first, page.locator("#site-rows td.number").first
    event_count = await site_events.text_content()
    await element.click(click_count=3, position={"x": 12, "y": 12})
    await deployment.add_events()
    await expect(site_events).not_to_have_text(event_count)
    assert (await page.evaluate("getSelection().toString()")).strip() == await element.text_content()


async def test_http_gives_no_counts_of_one_site(page, deployment):
    await open_page(page, deployment)
    url = f"{deployment.url}api/changes/latest?until={deployment.times[14]}"
    site = (await (await page.request.get(url)).json())["sites"][0]
    assert site.keys() == {"name", "event_count", "rest", "own_past"}
    assert site["rest"].keys() == site["own_past"].keys() == {"variable", "divergence", "is_changed"}
    assert (await page.request.get(f"{url}&site=east")).status == 400


async def test_sites_show_their_traffic(page, deployment):
    await open_page(page, deployment)
    for label in ("Sent", "Received"):
        await expect(page.locator(f'#site-rows [data-label="{label}"]')).to_have_text(
            [re.compile(r"^[1-9].* k?B$")] * 2
        )
