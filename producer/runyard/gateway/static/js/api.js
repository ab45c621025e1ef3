// Requests to the gateway. Paths are relative, so the dashboard also works under a proxy's prefix.

import { parse } from "./json.js";

const TOKEN_KEY = "runyard.token";

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

export class ApiError extends Error {
  /** `status` is 0 if no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get mayPass() {
    return [0, 408, 429].includes(this.status) || this.status >= 500;
  }
}

export const runPath = (runId, rest = "") => `runs/${encodeURIComponent(runId)}${rest}`;

export async function request(path, { headers, ...options }) {
  const bearer = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const response = await fetch(`v1/${path}`, { ...options, cache: "no-store", headers: { ...bearer, ...headers } })
    .catch(unreachable);
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  const body = await response.json().catch(() => null);
  throw new ApiError(response.status, body?.error?.message ?? `The gateway answered ${response.status}.`);
}

export function unreachable() {
  throw new ApiError(0, "The gateway cannot be reached.");
}

async function read(response) {
  const text = await response.text().catch(unreachable);
  return text ? parse(text) : null;
}

export async function get(path, signal) {
  return read(await request(path, { signal }));
}

export async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  return read(await request(path, { method: "POST", headers, body: JSON.stringify(body) }));
}
