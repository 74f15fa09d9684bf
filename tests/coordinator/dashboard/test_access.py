import ssl

import aiohttp
import pytest

import streambn
from streambn.coordinator.dashboard.settings import HttpSettings
from streambn.errors import EndpointError, KeyFileError, ParameterError

TOKEN = "0123456789abcdef"
DATA_PATHS = ["/health", "/metrics", *(f"/api/{name}" for name in ("status", "overview", "sites", "network", "graph"))]


async def test_host_header_must_be_loopback(session):
    statuses = {"localhost:9": 200, "LOCALHOST": 200, "[::1]:80": 200, "127.0.0.1": 200}
    statuses |= dict.fromkeys(["other.test", "127.0.0.1.test", "localhost.test:80", "a@localhost", "[::1"], 403)
    for path in ("/", "/api/status"):
        assert {host: (await session.get(path, headers={"Host": host})).status for host in statuses} == statuses


async def test_requests_are_restricted(session):
    assert (await session.post("/api/query", data='{"variable": "HR"}')).status == 415
    assert (await session.post("/api/query", json={"variable": "x" * 2**20})).status == 413
    assert (await session.delete("/api/sites")).status == 405
    for path in ("/", "/absent"):
        policy = (await session.get(path)).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy


async def test_token_guards_all_data_over_tls(tls_files):
    settings = HttpSettings("0.0.0.0:0", token=TOKEN, certificate=tls_files[0], private_key=tls_files[1])
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=tls_files[0]))
    assert TOKEN not in repr(settings)
    async with (
        streambn.Coordinator("asia", bind="tcp://127.0.0.1:0", http=settings) as coordinator,
        aiohttp.ClientSession(coordinator.http_url.replace("0.0.0.0", "127.0.0.1"), connector=connector) as session,
    ):
        assert coordinator.http_url.startswith("https://")
        assert (await session.get("/")).status == 200
        for header in ["", "Bearer", f"Bearer {TOKEN}0", f"Basic {TOKEN}", "Bearer é", f"Bearer {TOKEN}"]:
            headers = {"Authorization": header}
            responses = [await session.get(path, headers=headers) for path in DATA_PATHS]
            for path in ("/api/query", "/api/cpd"):
                responses += [await session.post(path, json={"variable": "lung"}, headers=headers)]
            assert {response.status for response in responses} == {200 if header == f"Bearer {TOKEN}" else 401}


@pytest.mark.parametrize(
    ("address", "options", "message"),
    [
        ("0.0.0.0:80", {}, "requires a bearer token"),
        ("0.0.0.0:80", {"token": TOKEN}, "and TLS"),
        ("[::]:80", {"certificate": "cert.pem"}, "requires a bearer token"),
        ("127.0.0.1:80", {"token": ""}, "16 to 1024"),
        ("127.0.0.1:80", {"private_key": "key.pem"}, "requires its certificate"),
        *((address, {}, "Use HOST:PORT") for address in ["8080", ":8080", "localhost:65536", "http://localhost:80"]),
    ],
)
def test_invalid_settings_are_refused(address, options, message):
    with pytest.raises(ParameterError, match=message):
        HttpSettings(address, **options)


def test_certificate_without_its_key_is_refused(tls_files):
    with pytest.raises(KeyFileError, match="unencrypted PEM key"):
        HttpSettings("127.0.0.1:0", certificate=tls_files[0]).create_tls_context()


async def test_port_in_use_releases_the_state_directory(coordinator, tmp_path):
    options = {"bind": "tcp://127.0.0.1:0", "state_dir": tmp_path}
    with pytest.raises(EndpointError, match="already in use"):
        async with streambn.Coordinator("asia", http=coordinator.http_url.split("/")[2], **options):
            pass
    async with streambn.Coordinator("asia", **options) as second_coordinator:
        assert second_coordinator.http_url is None
