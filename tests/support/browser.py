"""Headless Chromium. A test module imports both fixtures: `browser` and `page`."""

import shutil

import pytest

PATIENCE_MS = 30_000
_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


# No wider than a module: while Playwright is open it runs an event loop, and async tests cannot start theirs.
@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
    if program is None:
        pytest.skip("needs chromium on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright, from the dev extra")
    api.expect.set_options(timeout=PATIENCE_MS)
    with api.sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=_QUIET)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A tab with empty storage. An uncaught error or a breach of the page's CSP fails the test."""
    faults = []

    def note_breach(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    with browser.new_context(locale="en-US") as context:
        context.set_default_timeout(PATIENCE_MS)
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(error.stack or error.message))
        tab.on("console", note_breach)
        yield tab
    assert not faults
