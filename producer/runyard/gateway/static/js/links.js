// The address of each view. They live in the fragment, so the gateway serves one page.

export const runLink = (runId) => `#/runs/${encodeURIComponent(runId)}`;

export const raceLink = (raceId) => `#/races/${encodeURIComponent(raceId)}`;

/** `filters` is anything that URLSearchParams takes. */
export function runsLink(filters) {
  const query = new URLSearchParams(filters).toString();
  return query ? `#/runs?${query}` : "#/runs";
}
