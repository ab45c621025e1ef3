// Follows a run's events over SSE. It uses fetch, because EventSource cannot send a bearer token.
//
// A browser opens six connections to a host, for all its tabs together. So only a few streams are open at once,
// followers take turns when there are more, and a hidden tab holds none. Each goes on from its last `seq`.

import { request, runPath, unreachable } from "./api.js";
import { parse } from "./json.js";
import { pause, persist, whenVisible } from "./polling.js";

const MOST_STREAMS = 3;
const TURN_MS = 500;
const waiting = [];
let open = 0;

async function takeTurn() {
  if (open < MOST_STREAMS) open += 1;
  else await new Promise((resolve) => waiting.push(resolve));
}

function endTurn() {
  if (waiting.length) waiting.shift()();
  else open -= 1;
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(unreachable);
    if (done) return;
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield parse(line.slice(5));
  }
}

/** Calls `onEvent` once for each event, in order, and resolves after the final one. */
export function follow(runId, signal, onEvent) {
  let seq = 0;

  async function readTurn(onConnected) {
    await whenVisible(signal);
    await takeTurn();
    const turn = new AbortController();
    let timer;
    try {
      const options = { signal: AbortSignal.any([signal, turn.signal]) };
      const response = await request(runPath(runId, `/events?after=${seq}`), options);
      onConnected();
      timer = setInterval(() => (waiting.length || document.hidden) && turn.abort(), TURN_MS);
      for await (const event of eventsOf(response)) {
        if (!(event.seq > seq)) continue;
        seq = event.seq;
        onEvent(event);
        if (event.stream === "final") return true;
      }
    } catch (error) {
      if (!turn.signal.aborted) throw error;
    } finally {
      clearInterval(timer);
      turn.abort();
      endTurn();
    }
    return false;
  }

  return persist(signal, readTurn, () => pause(TURN_MS, signal));
}
