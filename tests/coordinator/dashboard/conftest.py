import os
import re
import shutil
import subprocess

import aiohttp
import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

import streambn
from tests.processes import TIMEOUT

CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]


def create_coordinator(network, http="127.0.0.1:0", **options):
    return streambn.Coordinator(network, bind="tcp://127.0.0.1:0", http=http, **options)


async def run_query(page):
    await page.get_by_role("button", name="Run query").press("Enter")
    await expect(page.locator("#answer h3")).to_be_visible()
    return page.locator("#answer")


@pytest.fixture(scope="session")
def find_program():
    def find_program(name):
        return shutil.which(name) or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH.")

    return find_program


@pytest.fixture(scope="session")
def tls_files(find_program, tmp_path_factory):
    """Return a self-signed certificate for 127.0.0.1, and its key."""
    directory = tmp_path_factory.mktemp("tls")
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    command = [find_program("openssl"), "req", *options.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return directory / "cert.pem", directory / "key.pem"


@pytest.fixture
async def coordinator():
    async with create_coordinator("alarm") as coordinator:
        yield coordinator


@pytest.fixture
async def session(coordinator):
    async with aiohttp.ClientSession(coordinator.http_url) as session:
        yield session


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(find_program):
    expect.set_options(timeout=1000 * TIMEOUT)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=find_program("chromium"), args=CHROMIUM_ARGUMENTS)
        yield browser
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """Yield a page. Script errors, policy violations and requests to other hosts fail the test."""
    page = await browser.new_page(ignore_https_errors=True, timezone_id="UTC")
    errors, hosts = [], set()
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: hosts.add(request.url.split("/")[2].partition(":")[0]))
    yield page
    await page.close()
    assert [error for error in errors if not re.match("Failed to load resource: .*(net::|40[01])", error)] == []
    assert hosts == {"127.0.0.1"}
