"""Tokens, hosts and origins."""

import re

import pytest

from runyard import AsyncClient, InvalidArgument
from runyard.gateway import create_app
from tests.conftest import TEST_DATABASE
from tests.support.commands import run_command
from tests.support.gateway import events_in, gateway, raw_request, read_until, refusal
from tests.support.waiting import wait_until

SPEC = {"prompt": "Hello", "provider": "mock"}
APP = "https://app.example"
READABLE = {f"GET /v1/runs/one{part}" for part in ("", "/events", "/transcript", "/files")}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def guarded(redis_server):
    url = redis_server.database_url(TEST_DATABASE)
    with gateway(url, api_token="new, old", cors_origins="https://App.example:443/") as http:
        yield http


@pytest.fixture(scope="module")
def local(redis_server):
    with gateway(redis_server.database_url(TEST_DATABASE), cors_origins=APP) as http:
        yield http


@pytest.fixture
def run(yard):
    run = yard.submit(SPEC | {"runId": "one"})
    run.cancel()
    return run


def read_token(http, api_token="new"):
    return http.post("/v1/runs/one/token", headers=bearer(api_token)).json()["token"]


def routes_open_to(http, **credentials):
    paths = http.get("/openapi.json").json()["paths"]
    routes = [
        (m.upper(), re.sub(r"\{\w+\}", "one", path))
        for path in paths
        for m in paths[path]
        if path not in ("/healthz", "/readyz")
    ]
    assert len(routes) > 20
    return {f"{m} {path}" for m, path in routes if http.request(m, path, **credentials).status_code != 401}


def test_every_route_needs_a_token_and_a_read_token_opens_four(guarded, run):
    token = read_token(guarded)
    for wrong in (
        {},
        {"headers": bearer("ne")},
        {"headers": bearer("new,old")},
        {"params": {"token": "new"}},
    ):
        assert routes_open_to(guarded, **wrong) == set()
    assert routes_open_to(guarded, headers=bearer(token)) == READABLE
    assert routes_open_to(guarded, params={"token": token}) == READABLE
    for api_token in ("new", "old"):
        assert guarded.get("/v1/runs", headers=bearer(api_token)).status_code == 200
    assert refusal(guarded.get("/v1/runs", headers={"Authorization": b"Bearer \xe9"})) == (
        401,
        "unauthorized",
    )


def test_the_token_is_checked_before_the_body_is_read(guarded):
    with raw_request(guarded, "POST /v1/runs", "Content-Length: 99999999") as connection:
        assert read_until(connection, b"}}").split()[1] == b"401"


def test_the_dashboard_and_health_need_no_token_and_allow_nothing_from_elsewhere(guarded):
    page = guarded.get("/")
    assets = re.findall(r'(?:src|href)="([^"#]+\.(?:js|css))"', page.text)
    assert assets
    for path in ("/", "/healthz", "/readyz", *assets):
        response = guarded.get(path)
        assert response.status_code == guarded.head(path).status_code == 200
        policy = response.headers["content-security-policy"]
        assert "default-src 'self'" in policy
        assert {word for rule in policy.split(";") for word in rule.split()[1:]} == {"'self'", "'none'"}


def test_a_read_token_is_for_one_run_and_not_for_its_successor(guarded, yard, run):
    token = read_token(guarded)
    yard.submit(SPEC | {"runId": "two"})
    assert guarded.get(f"/v1/runs/one?token={token}").json()["status"] == "killed"
    for other in ("two", "unknown"):
        assert refusal(guarded.get(f"/v1/runs/{other}?token={token}")) == (401, "unauthorized")
    kind, submitted, expires, signature = token.split(".")
    longer = f"{kind}.{submitted}.{int(expires) + 1}.{signature}"
    assert refusal(guarded.get(f"/v1/runs/one?token={longer}")) == (401, "unauthorized")
    run.delete()
    yard.submit(SPEC | {"runId": "one"}).cancel()
    assert routes_open_to(guarded, params={"token": token}) == set()


def test_a_read_token_works_on_any_gateway_that_has_its_api_token(guarded, redis_url, run):
    with gateway(redis_url, api_token="old") as before:
        assert guarded.get("/v1/runs/one", headers=bearer(read_token(before, "old"))).status_code == 200
        assert before.get("/v1/runs/one", headers=bearer(read_token(guarded))).status_code == 401


def test_a_stream_ends_when_its_read_token_expires(redis_url, yard):
    yard.submit(SPEC | {"runId": "one"})
    with gateway(redis_url, api_token="new", read_token_seconds=0.5) as http:

        def stream_with_a_fresh_token():
            response = http.get("/v1/runs/one/events", params={"token": read_token(http)})
            return "data:" in response.text and response

        ended = wait_until(stream_with_a_fresh_token)
        assert [event["type"] for event in events_in(ended.iter_lines())] == ["queued"]
        wait_until(lambda: http.get(ended.url).status_code == 401)
        assert refusal(http.get(ended.url)) == (401, "token_expired")


def test_only_listed_origins_get_cors_headers_and_they_get_them_on_errors_too(guarded):
    asking = {"Access-Control-Request-Method": "PUT", "Access-Control-Request-Headers": "authorization"}
    allowed = guarded.options("/v1/budgets/a", headers=asking | {"Origin": APP})
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, APP)
    assert guarded.get("/v1/runs", headers={"Origin": APP}).headers["access-control-allow-origin"] == APP
    other = {"Origin": "https://other.example"}
    assert refusal(guarded.options("/v1/runs", headers=asking | other)) == (401, "foreign_request")
    assert "access-control-allow-origin" not in guarded.get("/v1/runs", headers=other | bearer("new")).headers


@pytest.mark.parametrize(
    ("headers", "is_allowed"),
    [
        ({"Host": "localhost:8700", "Origin": "http://localhost:8700"}, True),
        ({"Host": "[::1]:8700"}, True),
        ({"Origin": APP}, True),
        ({"Host": "other.example", "Origin": "http://other.example"}, False),
        ({"Host": "127.0.0.1.other.example"}, False),
        ({"Host": "localhost:8700", "Origin": "http://localhost:3000"}, False),
        ({"Origin": "null"}, False),
        ({"X-Forwarded-For": "192.0.2.1"}, False),
    ],
)
def test_without_a_token_only_this_machine_and_its_own_pages_are_served(local, yard, headers, is_allowed):
    response = local.post("/v1/runs", json=SPEC, headers=headers)
    assert response.status_code == (202 if is_allowed else 401)
    assert len(yard.runs().items) == is_allowed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"api_tokens": " , "}, "RUNYARD_API_TOKEN must"),
        ({"api_tokens": ["two words"]}, "RUNYARD_API_TOKEN must"),
        ({"cors_origins": ["*"]}, "any web page"),
        ({"cors_origins": ["app.example"]}, "not an origin"),
    ],
)
def test_a_setting_that_is_unsafe_or_cannot_work_is_refused(options, message):
    with pytest.raises(InvalidArgument, match=message):
        create_app(AsyncClient(), **options)


def test_serve_refuses_every_interface_without_a_token_and_a_port_that_is_taken(local, tmp_path):
    for args, message in ((("--host", "0.0.0.0"), "Set RUNYARD_API_TOKEN"), ((), "is in use")):
        done = run_command("serve", *args, "--port", local.base_url.port, cwd=tmp_path)
        assert done.returncode == 2
        assert message in done.stderr
