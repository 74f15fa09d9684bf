"""The page in Chromium, against real coordinators and sites."""

import contextlib

import pytest
import pytest_asyncio
from playwright.async_api import expect

import streambn
from streambn.coordinator.dashboard.settings import HttpSettings
from tests.coordinator.dashboard.conftest import create_coordinator, run_query

pytestmark = [pytest.mark.system, pytest.mark.asyncio(loop_scope="module")]

TOKEN = "0123456789abcdef"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def alarm_coordinator():
    async with create_coordinator("alarm") as coordinator:
        yield coordinator


async def test_live_updates_query_and_reload(page, alarm_coordinator):
    coordinator, model = alarm_coordinator, streambn.load_model("alarm")
    await page.goto(coordinator.http_url)
    await expect(page.locator("#graph .variable")).to_have_count(37)
    await expect(page.locator("#site-rows")).to_contain_text("No site has reported")
    async with (
        streambn.Site(coordinator.endpoint, name="north") as site,
        streambn.Client(coordinator.endpoint) as client,
    ):
        for total in ["50,000", "100,000"]:
            # Small batches make the coordinator grant levels, so that the bounds differ from the estimate.
            for seed in range(100):
                await site.add_events(model.sample_events(500, seed=seed))
                await site.flush()
            await expect(page.locator("#event-count")).to_have_text(total)
        await expect(page.locator("#site-rows")).to_contain_text("northopen100,000")

        await page.locator('.variable[data-name="CO"]').press("Enter")
        await expect(page.locator("#cpd-rows tr")).to_have_count(9)
        await page.get_by_label("State of HR").select_option("HIGH")
        await expect(page.locator("#cpd-rows tr")).to_have_count(3)

        await page.locator("#query-event").get_by_label("Variable").fill("HR")
        await page.get_by_role("button", name="Add evidence").click()
        await page.locator("#query-given").get_by_label("Variable").fill("BP")
        answer = await run_query(page)
        value = (await client.get_posterior("HR", {"BP": "LOW"})).distribution["LOW"]
        interval = f"[{value.credible_lower:#.4g}, {value.credible_upper:#.4g}]"
        await expect(answer).to_contain_text(f"LOW{value.probability:#.4g}{interval}")
        await expect(answer).to_contain_text("assume the network's structure")

        for kind, button, name in (
            ("given", "evidence", "BP"),
            ("do", "intervention", "TPR"),
            ("event", "variable", "CO"),
        ):
            await page.get_by_role("button", name=f"Add {button}").click()
            await page.locator(f"#query-{kind}").get_by_label("Variable").last.fill(name)
        await page.locator("#query-given").get_by_label("State").last.select_option("HIGH")
        await expect((await run_query(page)).locator("tbody tr")).to_have_count(6)
        await page.get_by_role("button", name="Most probable").click()
        result = await client.get_most_probable(["HR", "CO"], {"BP": ["LOW", "HIGH"]}, {"TPR": "LOW"})
        await expect(answer).to_contain_text(f"{', '.join(result.assignment.values())}{result.probability:#.4g}")
        await expect(answer.locator("h3")).to_have_text("P(HR, CO | BP = LOW or HIGH, do(TPR = LOW))")

    await page.set_viewport_size({"width": 360, "height": 700})
    await page.reload()
    await expect(page.locator("#event-chart")).to_contain_text("K/s")
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360


async def test_outage_and_stale_site(page, tmp_path):
    async with create_coordinator("asia", state_dir=tmp_path) as coordinator:
        site = streambn.Site(coordinator.endpoint, name="north", close_timeout=0.1)
        await site.__aenter__()
        await site.add_events(streambn.load_model("asia").sample_events(100, seed=0))
        await site.flush()
        await page.goto(coordinator.http_url)
        await expect(page.locator("#site-counts")).to_have_text("1 open")
    with contextlib.suppress(TimeoutError):
        await site.__aexit__(None, None, None)
    await expect(page.locator("#outage")).to_contain_text("The coordinator is unreachable")
    async with create_coordinator("asia", coordinator.http_url.split("/")[2], state_dir=tmp_path):
        await expect(page.locator("#site-rows")).to_contain_text("northstale100")
        await expect(page.locator("#outage")).to_be_hidden()
        await expect(await run_query(page)).to_contain_text("stale sites: north")


async def test_names_stay_text(page):
    child, states = "<img src=x onerror=alert(1)>", ["<script>", "__proto__", "2", "1"]
    network = streambn.Network({child: states, "</svg>&amp;": states}, edges=[("</svg>&amp;", child)])
    async with create_coordinator(network, half_life=3600) as coordinator:
        await page.goto(coordinator.http_url)
        await expect(page.locator("#event-details")).to_contain_text("half-life 1 h")
        await expect(page.locator("#graph text")).to_have_text(list(network.variables))
        await expect(page.locator("#cpd-rows th")).to_have_text(states)
        await expect((await run_query(page)).locator("tbody th")).to_have_text(states)
        await page.locator("#query-event").get_by_label("State").select_option("<script>")
        await expect((await run_query(page)).locator("h3")).to_have_text(f"P({child} = <script>)")
        await expect(page.locator("main script, main img")).to_have_count(0)


async def test_long_names_leave_the_probabilities_in_view(page):
    parent, states = "long_parent_" * 20, ["short", "long_state_" * 20]
    network = streambn.Network({"child": states, parent: states}, edges=[(parent, "child")])
    async with create_coordinator(network) as coordinator:
        await page.goto(coordinator.http_url)
        await expect(page.locator("#cpd-rows tr")).to_have_count(2)
        await run_query(page)
        for panel in ("#cpd", "#answer"):
            assert await page.locator(f"{panel} .table-frame").evaluate("e => e.scrollWidth - e.clientWidth") == 0


async def test_munin_search_paging_and_zoom(page):
    async with create_coordinator("munin") as coordinator:
        await page.goto(coordinator.http_url)
        await page.get_by_label("Find a variable").fill("l_apb_force")
        await page.keyboard.press("Enter")
        selection = page.locator(".variable.selected text")
        await expect(selection).to_have_text("L_APB_FORCE")
        assert await page.locator(".variable").count() < 10
        await page.locator("#cpd-pager").get_by_text("Next").click()
        await expect(page.locator("#cpd-pager")).to_contain_text("Rows 13\N{EN DASH}24 of")
        await page.get_by_label("Part of the network").select_option("network")
        await expect(page.locator(".variable")).to_have_count(1041)
        width = (await selection.bounding_box())["width"]
        await page.locator("#graph").press("+")
        assert (await selection.bounding_box())["width"] == pytest.approx(1.5 * width, rel=0.05)

        await page.get_by_role("button", name="Query selected").click()
        await expect(page.locator("#answer h3")).to_have_text("P(L_APB_FORCE)")
        names = await page.locator("#variable-names option").all_text_contents()
        assert (len(names), names[0], names[-1][:6]) == (1041, "DIFFN_DISTR", "R_ULND")
        name_input = page.locator("#query-event").get_by_label("Variable")
        await name_input.fill("apb_force")
        assert (
            await name_input.evaluate("input => input.validationMessage") == "2 variables match this text. Choose one."
        )
        await name_input.fill("r_apb_forc")
        await page.get_by_role("button", name="Show in the graph").click()
        await expect(selection).to_have_text("R_APB_FORCE")
        await expect(name_input).to_have_value("R_APB_FORCE")


async def test_sign_in_over_tls(page, tls_files):
    settings = HttpSettings("0.0.0.0:0", token=TOKEN, certificate=tls_files[0], private_key=tls_files[1])
    async with create_coordinator("asia", settings) as coordinator:
        await page.goto(coordinator.http_url.replace("0.0.0.0", "127.0.0.1"))
        await page.locator("#token").fill("x" * 9000)
        await page.keyboard.press("Enter")
        await expect(page.locator("#login-error")).to_contain_text("at most 1,024")
        await page.reload()
        await page.locator("#token").fill("wrong")
        await page.keyboard.press("Enter")
        await expect(page.locator("#login-error")).to_contain_text("refused this token")
        await page.locator("#token").fill(TOKEN)
        await page.keyboard.press("Enter")
        await expect(page.locator(".variable")).to_have_count(8)
        await page.reload()
        await expect(await run_query(page)).to_contain_text("No events have been reported")


async def test_rates_of_a_site_that_reports_every_five_seconds_are_smooth(page, alarm_coordinator):
    await page.goto(alarm_coordinator.http_url)
    [script_url] = await page.locator("script[src]").evaluate_all("scripts => scripts.map(script => script.src)")
    times = list(range(300))
    rates = await page.evaluate(
        """async ([url, times, totals]) => {
          const { computeRates, smoothRates } = await import(new URL("charts.js", url));
          return smoothRates(computeRates(times, totals)).map(([, rate]) => rate);
        }""",
        [script_url, times, [time // 5.05 * 505 for time in times]],
    )
    assert rates[20:] == pytest.approx([100] * 279, rel=0.1)
