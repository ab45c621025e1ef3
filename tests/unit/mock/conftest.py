import pytest

from runyard_workers.mock import MockServer
from tests.unit.mock.clients import Chat, Messages, Responses


@pytest.fixture(scope="package")
def shared_server():
    with MockServer() as server:
        yield server


@pytest.fixture(scope="package")
def apis(shared_server):
    """Built once, because each SDK client loads the system's certificates."""
    clients = {kind.name: kind(shared_server) for kind in (Messages, Responses, Chat)}
    yield clients
    for client in clients.values():
        client.sdk.close()


@pytest.fixture
def server(shared_server):
    shared_server.reset()
    return shared_server


@pytest.fixture(params=["anthropic", "openai", "openai-chat"])
def api(request, server, apis):
    return apis[request.param]


@pytest.fixture
def claude(server, apis):
    return apis["anthropic"]
