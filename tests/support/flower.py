"""A real `runyard flower` process, and its API."""

import base64
import json
import re
import urllib.error
import urllib.request
from urllib.parse import urlencode

from tests.support.commands import start_command
from tests.support.waiting import wait_until


def fetch(url, body=None, headers=None):
    """The status and the text. With a `body`, which is text or a form, it is a POST."""
    data = None if body is None else (body if isinstance(body, str) else urlencode(body)).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers or {}), timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def basic(login):
    return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


class FlowerProcess:
    def __init__(self, redis_url, cwd, *args, env=None):
        env = {"RUNYARD_REDIS_URL": redis_url, **(env or {})}
        self.process = start_command("flower", "--port", 0, *args, cwd=cwd, env=env, ready="Caught up")

    def __enter__(self):
        try:
            self.process.wait_ready()
        except BaseException:
            self.process.kill()
            raise
        self.url = re.search(r"ready at (\S+)", self.process.log)[1]
        return self

    def __exit__(self, *_):
        self.process.kill()
        assert "Traceback" not in self.process.log, self.process.log

    def call(self, path, form=None):
        status, text = fetch(self.url + path, form)
        assert status == 200, text
        return json.loads(text)

    def task(self, run_id, state):
        """Wait for a task to show a state."""
        seen = {}

        def has_state():
            status, text = fetch(f"{self.url}/api/task/info/{run_id}")
            seen.update(json.loads(text) if status == 200 else {})
            return seen.get("state") == state

        try:
            wait_until(has_state)
        except AssertionError:
            raise AssertionError(f"Flower shows {seen}, and not {state}.\n{self.process.log}") from None
        return seen

    def workers(self):
        """Whether each is online, by name."""
        return {worker["hostname"]: worker["status"] for worker in self.call("/workers?json=1")["data"]}
