import pytest
from playwright.async_api import expect

import streambn
from tests.coordinator.dashboard.conftest import create_coordinator
from tests.events.em.examples import RAIN_NETWORK

pytestmark = [pytest.mark.system, pytest.mark.asyncio(loop_scope="module")]


async def test_cpd_panel_shows_the_imputed_share(page):
    events = [{"rain": rain, "traffic": "heavy"} for rain in ("no", "yes", "yes", None)]
    async with create_coordinator(RAIN_NETWORK) as coordinator:
        async with streambn.Site(coordinator.endpoint, name="east") as site:
            await site.add_events(events * 10)
        await page.goto(coordinator.http_url)
        await expect(page.locator("#cpd-imputed")).to_contain_text("Imputed for 25% of the events")
