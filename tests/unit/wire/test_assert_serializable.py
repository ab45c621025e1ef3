"""The check of a prepared run, which producers and workers both make."""

import json
import math
from pathlib import Path

import pytest

from runyard_shared.errors import InvalidRun
from runyard_shared.wire.prepare import assert_serializable, decode_run, prepare

SAMPLE = (Path(__file__).parents[2] / "fixtures" / "prepared-run.json").read_bytes()
RUN = json.loads(SAMPLE)
REQUIRED = ["runtimeId", "runId", "agentId", "sessionId", "sessionFile", "workspaceDir", "prompt"]
POLICY = RUN["deliveryPolicy"]


@pytest.fixture(params=["producer", "worker"])
def check(request):
    if request.param == "producer":
        return assert_serializable
    return lambda run: decode_run(json.dumps(run).encode())


def without(*names):
    return {name: value for name, value in RUN.items() if name not in names}


def test_a_good_run_is_returned_as_it_is():
    for run in (RUN, prepare(RUN), prepare(RUN).model_dump(by_alias=False)):
        assert assert_serializable(run) is run
    assert json.loads(SAMPLE) == RUN
    assert decode_run(SAMPLE).run_params == RUN["runParams"]


@pytest.mark.parametrize("name", REQUIRED)
def test_a_required_field_is_text_that_is_not_blank(check, name):
    for run in (without(name), *(RUN | {name: value} for value in ("", " \t\n", None, 7))):
        with pytest.raises(InvalidRun, match=rf"missing required field\(s\): {name}\."):
            check(run)


def test_all_missing_fields_are_named_at_once(check):
    with pytest.raises(InvalidRun, match=", ".join(REQUIRED)):
        check(without(*REQUIRED))


@pytest.mark.parametrize("name", ["timeoutMs", "filesystemMode", "deliveryPolicy"])
def test_no_default_is_filled_in(check, name):
    for run in (without(name), RUN | {name: None}):
        with pytest.raises(InvalidRun, match=name):
            check(run)


@pytest.mark.parametrize("timeout", [0, -0.0, -1, "5", True, math.nan, math.inf, -math.inf])
def test_the_timeout_is_positive_and_finite(timeout):
    with pytest.raises(InvalidRun, match="timeoutMs must be a positive finite number"):
        assert_serializable(RUN | {"timeoutMs": timeout})


def test_filesystem_modes(check):
    for mode in ("disk", "vfs-scratch", "vfs-only"):
        assert check(RUN | {"filesystemMode": mode})
    with pytest.raises(InvalidRun, match=r"filesystemMode.*'tmpfs'"):
        check(RUN | {"filesystemMode": "tmpfs"})


@pytest.mark.parametrize(
    "policy",
    [
        {},
        [],
        {"emitToolResult": True},
        {"emitToolOutput": True},
        *(
            POLICY | {name: value}
            for name in (*POLICY, "trackHasReplied", "bridgeReplyOperation")
            for value in (1, "true", None)
        ),
    ],
)
def test_delivery_decisions_are_booleans(check, policy):
    with pytest.raises(InvalidRun, match=r"deliveryPolicy.*boolean"):
        check(RUN | {"deliveryPolicy": policy})


def test_a_function_is_refused():
    with pytest.raises(InvalidRun, match=r"runParams\.items\[2\]\.callback is a function"):
        assert_serializable(RUN | {"runParams": {"items": [0, 1, {"callback": print}]}})


@pytest.mark.parametrize(("name", "value"), [("prompt", " "), ("timeout_ms", 0), ("config", {1})])
def test_a_model_changed_after_prepare_is_checked_again(name, value):
    with pytest.raises(InvalidRun, match=name[:6]):
        assert_serializable(prepare(RUN).model_copy(update={name: value}))


@pytest.mark.parametrize(
    "value", [b"NaN", b"1e999", b'"\\ud800"', b'"\xff"', b"[" * 64 + b"]" * 64, b"[" * 999, b""]
)
def test_a_worker_refuses_what_no_producer_would_send(value):
    assert decode_run(SAMPLE.replace(b'"web"', b"1")).run_params["channel"] == 1
    with pytest.raises(InvalidRun):
        decode_run(SAMPLE.replace(b'"web"', value))


def test_a_stored_run_is_an_object():
    with pytest.raises(InvalidRun, match="not a JSON object"):
        decode_run(b"[]")
