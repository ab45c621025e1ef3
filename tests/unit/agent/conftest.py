import os

import pytest

from runyard_workers import Runtime
from runyard_workers.mock import MockServer


@pytest.fixture(scope="module")
def _server():
    with MockServer() as server:
        yield server


@pytest.fixture
def provider(_server, _isolate_test):
    """The strict mock, as the environment's provider. It must have had no reason to reject a request."""
    _server.reset()
    os.environ.update(_server.env, RUNYARD_RETRY_BASE_SECONDS="0.001")
    yield _server
    assert _server.rejections == []


class Recording(Runtime):
    def __init__(self):
        self.events = []

    def on_event(self, event):
        self.events.append(event)

    def data(self, kind):
        return [event.data for event in self.events if event.type == kind]


@pytest.fixture
def runtime():
    return Recording()
