// Keeps a view fresh while its tab is visible, and rides out outages.

import { ApiError } from "./api.js";
import { patch } from "./dom.js";

const INTERVAL_MS = 2000;
const troubles = new Map();

/** Resolves after `ms`, or when `target` fires `type`, or when `signal` aborts. */
export function pause(ms, signal, target, type) {
  return new Promise((resolve) => {
    const over = new AbortController();
    const end = () => {
      clearTimeout(timer);
      over.abort();
      resolve();
    };
    const timer = setTimeout(end, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", end, { signal: over.signal });
    target?.addEventListener(type, end, { signal: over.signal });
  });
}

function report(source, message) {
  if (message) troubles.set(source, message);
  else troubles.delete(source);
  const [first] = troubles.values();
  patch(document.getElementById("outage"), first && `${first} What you see may be out of date. Trying again…`);
}

/** Calls `step` until it gives a value, which is returned. Throws what trying again cannot mend, or on abort. */
export async function persist(signal, step, rest = () => pause(INTERVAL_MS, signal)) {
  const source = Symbol();
  try {
    for (;;) {
      signal.throwIfAborted();
      try {
        const value = await step(() => report(source, null));
        report(source, null);
        if (value) return value;
        await rest();
      } catch (error) {
        if (signal.aborted || !(error instanceof ApiError && error.mayPass)) throw error;
        report(source, error.message);
        await pause(INTERVAL_MS, signal);
      }
      await whenVisible(signal);
    }
  } finally {
    report(source, null);
  }
}

export async function whenVisible(signal) {
  while (document.hidden && !signal.aborted) await pause(60_000, signal, document, "visibilitychange");
}

/** Like `persist`, with `refresh()` to bring the next call forward. */
export function poller(signal, step) {
  const bell = new EventTarget();
  let wanted = false;
  const once = () => {
    wanted = false;
    return step();
  };
  return {
    start: () => persist(signal, once, () => wanted || pause(INTERVAL_MS, signal, bell, "ring")),
    refresh() {
      wanted = true;
      bell.dispatchEvent(new Event("ring"));
    },
  };
}
