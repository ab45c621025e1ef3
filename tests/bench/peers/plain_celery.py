"""One task for each run, on the blocking SDK with one shared client, and a Redis result backend."""

import os
from functools import cache

from anthropic import Anthropic
from celery import Celery

from tests.bench import standard

app = Celery("plain", broker=os.environ["BENCH_REDIS_URL"], backend=os.environ["BENCH_REDIS_URL"])
client = cache(Anthropic)


@app.task(name="agent")
def agent():
    messages = standard.opening()
    while True:
        with client().messages.stream(**standard.request(messages)) as stream:
            blocks = standard.blocks_of(stream.get_final_message())
        if blocks[-1]["type"] != "tool_use":
            return blocks[0]["text"]
        messages += [{"role": "assistant", "content": blocks}, standard.answer(blocks[-1])]
