"""Specs and checks that many tests share."""

MODELS = {"anthropic": "claude-sonnet-5-5", "openai": "gpt-6.2-sol", "openai-chat": "gpt-6.2-sol"}
STANDARD_APP = "tests.apps.standard:runtime"


def spec(prompt="Hello", provider="anthropic", agent=None, **fields):
    """A run that may call every tool."""
    agent = {"toolAccess": ["*"], **(agent or {})}
    return {
        "prompt": prompt,
        "provider": provider,
        "model": MODELS.get(provider, "mock"),
        "agent": agent,
        **fields,
    }


def types(events):
    return [event.type for event in events]


def first(handle, kind, timeout=30):
    """Wait for a run's first event of a type."""
    for event in handle.events(timeout=timeout):
        if event.type == kind:
            return event
    raise AssertionError(f"The run ended without a {kind} event: {handle.result()}")


def watched_text(events):
    """What a watcher that obeys the protocol shows: each message, checked against its deltas."""
    shown, pending = [], ""
    for event in events:
        if event.type == "text_delta":
            pending += event.data["text"]
        elif event.type == "text_reset":
            pending = ""
        elif event.type == "message":
            assert pending == event.data["text"]
            shown.append(pending)
            pending = ""
    return shown


def assert_whole_log(events):
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert [event.seq for event in events if event.stream == "final"] == [len(events)]


def keys_without_expiry(redis):
    """Runyard's keys that would stay for ever, apart from a live worker's lease and the budgets."""
    kept = (b"runyard:leases", b"runyard:budget", b"runyard:ledger:")
    return [
        key
        for key in redis.scan_iter("runyard:*", count=1000)
        if not key.startswith(kept) and redis.pttl(key) == -1
    ]
