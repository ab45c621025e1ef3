import pytest
from aiohttp import web

from tests.unit.models.canned import KINDS, Canned


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
async def canned():
    canned = Canned()
    app = web.Application()
    app.router.add_post("/{path:.*}", canned.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    canned.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield canned
    await runner.cleanup()
