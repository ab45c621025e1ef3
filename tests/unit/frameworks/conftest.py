from tests.unit.agent.conftest import _server, provider, runtime  # noqa: F401
