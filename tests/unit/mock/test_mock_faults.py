import socket
import threading
from contextlib import ExitStack

import anthropic
import openai
import pytest

from runyard_shared.errors import InvalidArgument
from runyard_workers.mock import Bill, MockServer, Reply, ToolUse
from tests.unit.mock.clients import STATUS_ERROR, request_bytes, user

TEXT = "one two six ten red sky"
TOOLS = [ToolUse("weather", {"city": "Oslo"}), ToolUse("weather", {"city": "Lima"})]
CONNECTION_ERROR = (anthropic.APIConnectionError, openai.APIConnectionError)
END_MARKERS = (b"message_stop", b"response.completed", b"[DONE]")


def connect(server, api):
    connection = socket.create_connection((server.host, server.port), timeout=30)
    connection.sendall(request_bytes(api))
    return connection


def read_until(connection, done):
    received = b""
    while not done(received):
        chunk = connection.recv(65536)
        assert chunk, received
        received += chunk
    return received


def whole_response(server, api):
    with connect(server, api) as connection:
        return read_until(connection, lambda received: received.endswith(b"\r\n0\r\n\r\n"))


def test_a_status_is_sent_with_its_headers_and_costs_nothing(server, api):
    server.script = [Reply(status=429, retry_after=1.5, error_code="slow_down", headers={"x-a": "b"})]
    with pytest.raises(STATUS_ERROR) as caught:
        api.ask([user("Hi")])
    error = caught.value
    assert (error.status_code, error.type) == (429, "rate_limit_error")
    assert (error.error_code if api.name == "anthropic" else error.code) == "slow_down"
    assert (error.response.headers["retry-after"], error.response.headers["x-a"]) == ("1.5", "b")
    assert (server.bill, server.rejections, server.calls[0].status) == (Bill(), [], 429)


def test_an_error_inside_the_stream(server, api):
    server.script = [Reply(TEXT, fault="error_in_stream", fault_after=2)]
    stream = api.raw(**api.body([user("Hi")]))
    if api.name == "openai":
        *_, error, failed = stream
        assert (error.type, error.code, failed.type) == ("error", "server_is_overloaded", "response.failed")
    else:
        with pytest.raises((anthropic.APIStatusError, openai.APIError), match="verloaded"):
            list(stream)
    assert (server.calls[0].finished, server.calls[0].deltas_sent, server.bill.output_tokens) == (False, 2, 2)


def test_a_cut_stream_bills_what_was_generated(server, api):
    server.script = [Reply(TEXT, fault="cut", fault_after=3)]
    with pytest.raises(CONNECTION_ERROR):
        list(api.raw(**api.body([user("Hi")])))
    assert server.bill == Bill(input_tokens=4, output_tokens=3, calls=1)
    assert (server.calls[0].finished, server.calls[0].client_closed) == (False, False)


def test_a_clean_close_without_the_end_marker(server, api):
    server.script = [Reply(TEXT, fault="no_end_marker", fault_after=99), Reply(TEXT)]
    broken, whole = whole_response(server, api), whole_response(server, api)
    assert b" sky" in broken
    assert [any(marker in body for marker in END_MARKERS) for body in (broken, whole)] == [False, True]
    assert [call.finished for call in server.calls] == [False, True]


def test_a_cut_before_the_signature(server, api):
    server.script = [Reply(TEXT, "deep thought", fault="cut_before_signature")]
    with connect(server, api) as connection:
        received = read_until(connection, lambda received: b" thought" in received)
        received += connection.makefile("rb").read()
    assert not any(word in received for word in (b"signature_delta", b"output_item.done", b'"one"'))


@pytest.mark.parametrize("fault", ["cut_tool_arguments", "cut_tool_arguments_normal_stop"])
def test_cut_tool_arguments(server, api, fault):
    server.script = [Reply(tool_calls=TOOLS, fault=fault)]
    body = whole_response(server, api)
    length_stop = {"anthropic": b'"max_tokens"', "openai": b"response.incomplete", "openai-chat": b'"length"'}
    assert (b"Oslo" in body, b"Lima" in body, server.calls[0].finished) == (True, False, True)
    assert (length_stop[api.name] in body) == (fault == "cut_tool_arguments")
    if api.name == "anthropic":
        assert body.count(b"event: content_block_stop") == (1 if fault == "cut_tool_arguments" else 2)


@pytest.mark.parametrize(
    ("quirk", "indexes", "finish"),
    [
        (None, {0, 1}, "tool_calls"),
        ("stop_for_tools", {0, 1}, "stop"),
        ("no_index", {None}, "tool_calls"),
        ("index_zero", {0}, "tool_calls"),
    ],
)
def test_chat_quirks(server, apis, quirk, indexes, finish):
    server.script, api = [Reply(tool_calls=TOOLS, quirk=quirk)], apis["openai-chat"]
    choices = [choice for chunk in api.raw(**api.body([user("Hi")])) for choice in chunk.choices]
    assert {call.index for choice in choices for call in choice.delta.tool_calls or ()} == indexes
    assert choices[-1].finish_reason == finish


@pytest.mark.parametrize(
    ("reply", "deltas"),
    [
        (Reply(TEXT, first_delay=600), 0),
        (Reply(TEXT, delay=600), 1),
        (Reply(TEXT, fault="silent", fault_after=2), 2),
        (Reply(TEXT, fault="pings"), 0),
        (Reply(TEXT, wait_for=threading.Event(), wait_after=3), 3),
        (Reply(status=500, wait_for=threading.Event()), 0),
    ],
)
def test_a_hang_up_is_noticed_while_nothing_is_sent(server, api, reply, deltas):
    server.script = [reply]
    with connect(server, api):
        server.wait_until(lambda: server.open_streams == 1 and server.calls[0].deltas_sent == deltas)
        assert server.calls[0].closed_at is None
    server.wait_until(lambda: server.open_streams == 0)
    (call,) = server.calls
    assert (call.client_closed, call.finished, call.deltas_sent) == (True, False, deltas)
    assert server.bill.output_tokens == call.output_tokens == deltas


def test_pings_keep_coming(server, api):
    server.script = [Reply(TEXT, fault="pings", delay=0.001)]
    with connect(server, api) as connection:
        assert b'"one"' not in read_until(connection, lambda received: received.count(b": ping") > 5)


def test_one_event_releases_many_streams(server, claude):
    go = threading.Event()
    server.script = lambda call: Reply(TEXT, wait_for=go, wait_after=1)
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(server, claude)) for _ in range(100)]
        server.wait_until(lambda: sum(call.deltas_sent for call in server.calls) == 100)
        assert server.open_streams == 100
        go.set()
        for connection in connections:
            read_until(connection, lambda received: b"message_stop" in received)
    assert (server.open_streams, server.peak_open_streams, server.bill.output_tokens) == (0, 100, 600)


def test_reset_cuts_streams_and_starts_afresh(server, claude):
    server.script, server.context_window = [Reply(TEXT, fault="silent")], 50
    with connect(server, claude) as connection:
        server.wait_until(lambda: server.open_streams)
        server.reset()
        assert b"message_stop" not in connection.makefile("rb").read()
    assert (server.calls, server.bill, server.open_streams, server.peak_open_streams) == ([], Bill(), 0, 0)
    assert (server.script, server.context_window) == (None, 1_000_000)


def test_stop_ends_held_streams_and_its_thread(claude):
    threads = set(threading.enumerate())
    with MockServer([Reply(TEXT, wait_for=threading.Event())]) as own, connect(own, claude):
        own.wait_until(lambda: own.open_streams)
        own.stop()
        assert set(threading.enumerate()) <= threads
        assert (own.open_streams, own.calls[0].client_closed, own.bill.calls) == (0, False, 1)


def test_only_the_bill_is_kept_if_asked(claude):
    with MockServer(keep_calls=False) as own:
        whole_response(own, claude)
        assert (own.calls, own.bill.calls) == ([], 1)


def test_wait_until_gives_up(server):
    with pytest.raises(TimeoutError):
        server.wait_until(lambda: server.calls, timeout=0.01)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Reply(fault="cutt"), "Did you mean 'cut'"),
        (lambda: Reply(fault="cut_tool_arguments"), "add tool_calls"),
        (lambda: Reply(status=200), "400 to 599"),
        (lambda: Reply(delay=-1), "delay"),
        (lambda: Reply(tool_calls=["weather"]), "ToolUse"),
        (lambda: MockServer(["Hello"]), "list of Reply"),
        (lambda: MockServer().url, "start"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InvalidArgument, match=message):
        mistake()
