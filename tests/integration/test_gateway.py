"""The routes, with no worker: runs stay queued until they are cancelled."""

import json
import subprocess
import sys
from base64 import b64decode
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runyard import AsyncClient
from runyard.gateway.bodies import DepthGauge
from runyard.gateway.refusals import log
from tests.conftest import TEST_DATABASE
from tests.support.gateway import gateway, raw_request, read_until, refusal

SPEC = {"prompt": "Hello", "provider": "mock"}
CANCEL = {"type": "cancel"}
MIB = 1024 * 1024


@pytest.fixture(scope="module")
def shared_gateway(redis_server):
    with gateway(redis_server.database_url(TEST_DATABASE)) as http:
        yield http


@pytest.fixture
def http(shared_gateway, redis_url):
    return shared_gateway


def test_importing_runyard_or_listing_commands_loads_no_web_framework():
    code = "import sys, runyard.cli.serve, runyard_workers.commands.dev; print('fastapi' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_filters_take_the_spellings_of_the_client(http):
    for name in "ab":
        http.post("/v1/runs", json=SPEC | {"runId": name, "agentId": name, "labels": {"tenant": name}})
    for query in ("agent_id=a", "labels=tenant=a"):
        assert [run["runId"] for run in http.get(f"/v1/runs?{query}").json()["items"]] == ["a"]


@pytest.mark.parametrize("run_id", ["plain", "a/b/events", "100%2F", "ü ?#&+😀", "/", "../x"])
def test_a_run_of_any_id_is_submitted_read_cancelled_retried_and_deleted(http, run_id):
    path = f"/v1/runs/{quote(run_id, safe='')}"
    spec = SPEC | {"runId": run_id, "files": {"dir/a.txt": "é"}}
    for _ in range(2):
        accepted = http.post("/v1/runs", json=spec)
        assert (accepted.status_code, accepted.json()) == (202, {"runId": run_id, "status": "queued"})
    assert accepted.headers["location"] == path
    assert refusal(http.post("/v1/runs", json=spec | {"prompt": "Other"})) == (409, "run_conflict")
    assert http.get(f"{path}?wait=0.01").json() == {"runId": run_id, "status": "queued", "result": None}
    assert http.get(f"{path}/spec").json()["sessionId"] == run_id
    assert http.get(f"{path}/summary").json()["runId"] == run_id
    assert b64decode(http.get(f"{path}/files").json()["files"]["dir/a.txt"]).decode() == "é"
    assert http.post(f"{path}/compact").status_code == 202
    assert refusal(http.delete(path)) == refusal(http.post(f"{path}/retry")) == (409, "wrong_state")

    assert http.post(f"{path}/control", json=CANCEL | {"reason": "restart"}).status_code == 202
    state = http.get(path).json()
    assert (state["status"], state["result"]["killReason"]) == ("killed", "restart")
    assert "output" not in state["result"]
    late = http.post(f"{path}/control", json={"type": "queue_message", "text": "More"})
    assert refusal(late) == (409, "run_ended")
    retried = http.post(f"{path}/retry")
    assert http.get(retried.headers["location"]).json()["status"] == "queued"
    assert http.delete(path).status_code == 204
    assert refusal(http.get(path)) == refusal(http.get(f"{path}/events")) == (404, "run_not_found")


def test_json_passes_through_exactly(http, yard):
    params = {"big": 10**80 + 1, "whole": 1.0, "empty": [{}, []], "none": None, "text": '\0\u2028😀"[{\\'}
    run_id = http.post("/v1/runs", json=SPEC | {"runParams": params}).json()["runId"]
    assert repr(yard.get(run_id).spec().run_params) == repr(params)
    assert repr(http.get(f"/v1/runs/{run_id}/spec").json()["runParams"]) == repr(params)


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("runs", b"", "empty"),
        ("runs", b"[]", "must be an object"),
        ("runs", b'{"prompt": "a",}', "not valid JSON"),
        ("runs", b'{"prompt": "\xff"}', "not UTF-8"),
        ("runs", b'{"promt": "a"}', "Did you mean 'prompt'"),
        ("runs", b'{"prompt": "a", "config": {"k": 1, "\\u006b": 2}}', "'k' is given twice"),
        ("runs", b'{"prompt": "a", "config": [NaN]}', "config[0] is nan"),
        ("runs", b'{"prompt": "a", "config": 1e999}', "config is inf"),
        ("runs", b'{"prompt": "\\ud800"}', "lone surrogate"),
        ("runs", b'{"prompt": "a", "\\ud800": 1}', "lone surrogate"),
        pytest.param("runs", b'{"prompt": "a", "config": %s}' % (b"9" * 5000), "4,000 digits", id="digits"),
        ("runs", b'{"prompt": "a", "budgets": ["nobody"]}', "nobody"),
        ("races", b'{"specs": [{"prompt": "a"}, {}]}', "specs[1]"),
        ("races", b'{"specs": [{"prompt": "a"}], "\\ud800": 1}', "lone surrogate"),
        ("races", b'{"specs": [{"prompt": "a"}], "dollars": 1}', "not a known field"),
        ("races", b'{"specs": 3}', "list of specs"),
    ],
)
def test_a_bad_body_is_explained_and_stores_nothing(http, yard, route, body, message):
    response = http.post(f"/v1/{route}", content=body)
    assert refusal(response)[0] == 422
    assert message in response.json()["error"]["message"]
    assert yard.runs().items == []


def test_a_spec_may_be_as_deep_in_a_race_as_alone(http):
    for levels, status in ((63, 202), (64, 422)):
        spec = SPEC | {"config": json.loads("[" * levels + "]" * levels)}
        assert http.post("/v1/runs", json=spec).status_code == status
        assert http.post("/v1/races", json={"specs": [spec]}).status_code == status


@pytest.mark.parametrize(
    ("header", "start", "status"),
    [
        pytest.param(f"Content-Length: {8 * MIB + 1}", b"", b"413", id="declared"),
        pytest.param(
            "Transfer-Encoding: chunked", b"fffffff\r\n" + b" " * (8 * MIB + 1), b"413", id="chunked"
        ),
        pytest.param(f"Content-Length: {MIB}", b"[" * 65, b"422", id="deep"),
    ],
)
def test_a_body_past_a_limit_is_refused_before_it_has_ended(http, header, start, status):
    with raw_request(http, "POST /v1/runs", header, body=start) as connection:
        assert read_until(connection, b"}}").split()[1] == status


def test_a_client_that_sends_all_of_a_large_body_still_gets_the_answer(http):
    assert refusal(http.post("/v1/runs", json={"prompt": "x" * 9 * MIB})) == (413, "body_too_large")
    assert http.post("/v1/runs", json={"prompt": "[" * 7 * MIB}).status_code == 202


def depth_of(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


TRICKY = st.text('[]{}"\\a')


@settings(deadline=None, database=None)
@given(
    st.recursive(TRICKY, lambda x: st.lists(x) | st.dictionaries(TRICKY, x), max_leaves=8), st.integers(1, 9)
)
def test_depth_is_measured_wherever_the_pieces_are_cut(value, size):
    text, gauge = json.dumps(value).encode(), DepthGauge()
    assert max(gauge.deepest_in(text[at : at + size]) for at in range(0, len(text), size)) == depth_of(value)


def test_runs_are_filtered_and_paged(http, yard):
    for name, labels in (("a", {"k": "x=y", "t": "1"}), ("b", {"k": "x=y"}), ("c", {})):
        yard.submit(SPEC | {"runId": name, "labels": labels, "agentId": f"agent-{name}"})
    yard.get("c").cancel()

    def ids(query):
        return "".join(item["runId"] for item in http.get(f"/v1/runs?{query}").json()["items"])

    assert ids("status=&agentId=&label=&limit=&cursor=") == ids("status=queued,killed") == "cba"
    assert ids("status=queued&status=running") == ids("label=k=x=y") == "ba"
    assert ids("label=k=x=y&label=t=1") == ids("agentId=agent-a") == "a"
    assert ids(f"cursor={http.get('/v1/runs?limit=2').json()['cursor']}") == "a"
    for query in ("status=done", "label=k", "label=k=1&label=k=2", "limit=0", "limit=x", "cursor=x"):
        assert refusal(http.get(f"/v1/runs?{query}")) == (422, "invalid_argument")
    assert refusal(http.get("/v1/runs/a?wait=nan")) == (422, "invalid_argument")


def test_a_budget_keeps_what_is_omitted_and_drops_what_is_null(http):
    path = "/v1/budgets/team%2Fsales"
    http.put(path, json={"usd": 5, "tokens": 100, "period": "day", "onExhausted": "wait"})
    budget = http.put(path, json={"tokens": None}).json()
    assert budget.items() >= {"name": "team/sales", "usd": 5, "tokens": None, "onExhausted": "wait"}.items()
    assert [item["name"] for item in http.get("/v1/budgets").json()["items"]] == ["team/sales"]
    for at in ("2026-01-02T10:00:00Z", "20260102", "1767348000"):
        assert http.get(path, params={"at": at}).json()["periodStart"].startswith("2026-01-02T00:00")
    assert refusal(http.put(path, json={"usd": -1})) == refusal(http.get(f"{path}?at=soon"))
    assert http.delete(path).status_code == 204
    assert refusal(http.get(path)) == refusal(http.delete(path)) == (404, "budget_not_found")


def test_a_race_shows_results_as_they_come(http, yard):
    started = http.post("/v1/races", json={"specs": [SPEC, SPEC], "raceId": "r/1", "tokens": 1000})
    assert (started.status_code, started.json()) == (202, {"raceId": "r/1", "runIds": ["r/1-1", "r/1-2"]})
    yard.get("r/1-2").cancel()
    race = http.get("/v1/races/r%2F1?wait=0.01").json()
    assert (race["status"], race["winner"], [r["runId"] for r in race["results"]]) == (
        "running",
        None,
        ["r/1-2"],
    )
    yard.get("r/1-1").cancel()
    assert http.get("/v1/races/r%2F1").json()["status"] == "ended"
    assert refusal(http.get("/v1/races/other")) == (404, "race_not_found")


def test_the_fleet_is_the_same_through_http_and_the_client(http, yard):
    yard.submit_many([SPEC | {"queue": "slow"}] * 3)[0].cancel()
    fleet = http.get("/v1/fleet").json()
    assert fleet["workers"] == yard.workers() == []
    assert [queue["name"] for queue in fleet["queues"]] == [queue.name for queue in yard.queues()] == ["slow"]
    assert (
        fleet["counts"]
        == yard.counts()
        == {"queued": 2, "running": 0, "waiting": 0, "completed": 0, "killed": 1}
    )


def test_unknown_routes_and_methods_are_errors_of_the_same_shape(http):
    for method, path in (("GET", "/v2"), ("PATCH", "/v1/runs"), ("GET", "/docs"), ("GET", "/%2E%2E/app.py")):
        assert refusal(http.request(method, path)) == (404, "route_not_found")


def test_an_unexpected_error_is_logged_and_not_shown(http, monkeypatch):
    logged = []
    monkeypatch.setattr(log, "error", lambda *_, exc_info: logged.append(exc_info))
    monkeypatch.setattr(AsyncClient, "budgets", lambda _: {}["private"])
    response = http.get("/v1/budgets")
    assert refusal(response) == (503, "unexpected")
    assert "private" not in response.text
    assert [repr(error) for error in logged] == ["KeyError('private')"]


def test_without_redis_the_gateway_is_alive_but_not_ready(http, refusing_port):
    assert http.get("/readyz").status_code == 200
    with gateway(f"redis://127.0.0.1:{refusing_port}/0") as cut_off:
        assert cut_off.get("/healthz").status_code == 200
        unready = cut_off.get("/readyz")
        assert refusal(unready) == (503, "redis_unavailable")
        assert str(refusing_port) not in unready.text
