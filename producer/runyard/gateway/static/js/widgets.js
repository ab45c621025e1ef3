// Pieces that several views show.

import { h } from "./dom.js";
import { ago, moment, standing } from "./format.js";
import { runsLink } from "./links.js";

const TONES = { queued: "idle", running: "live", waiting: "warn", completed: "good", killed: "bad" };
const UNALARMING = new Set(["competitor_won", "user_abort", "restart", "superseded"]);

export const hasEnded = ({ status }) => status === "completed" || status === "killed";

export const toneOf = ({ status, killReason }) => (UNALARMING.has(killReason) ? "idle" : TONES[status]);

export const badge = (tone, text) => h("span.badge", { "data-tone": tone }, text);

export const statusBadge = (run) => badge(toneOf(run), standing(run));

export const heading = (title, ...beside) => h("div.heading", {}, h("h1", {}, title), beside);

export const empty = (title, ...advice) => h("div.empty", {}, h("h2", {}, title), h("p", {}, advice));

export const code = (text) => h("code", {}, text);

export const loading = () => h("p.loading", {}, "Loading…");

export const since = (ms) => h("time", { datetime: new Date(ms).toISOString(), title: moment(ms) }, ago(ms));

export function labelChips(labels) {
  return Object.entries(labels ?? {}).map(([name, value]) =>
    h("a.chip", { href: runsLink({ label: `${name}=${value}` }) }, `${name}=${value}`),
  );
}

/** A column is `{title, cell(row), kind}`. The kind `.number` aligns right, and `.wide` is left out on phones. */
export function table(name, columns, rows) {
  const head = columns.map(({ title, kind = "" }) => h(`th${kind}`, { scope: "col" }, title));
  const line = (row) => h("tr", {}, columns.map(({ cell, kind = "" }) => h(`td${kind}`, {}, cell(row))));
  return h(
    "div.card.scrolls",
    {},
    h("table", { "aria-label": name }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows.map(line))),
  );
}

/** Takes `[term, value]` pairs, and leaves out those with no value. */
export function facts(pairs, kind = "facts") {
  const given = pairs.filter(([, value]) => value != null && value !== false && value.length !== 0);
  return h(`dl.${kind}`, {}, given.map(([term, value]) => h("div", {}, h("dt", {}, term), h("dd", {}, value))));
}

/** A bar of `[kind, amount]` parts. It is SVG because the CSP forbids style attributes. */
export function meter(whole, parts) {
  let start = 0;
  const bars = parts.map(([kind, amount]) => {
    const share = amount > 0 ? Math.max(0.5, (100 * amount) / (whole || amount)) : 0;
    const width = Math.min(share, 100 - start);
    const bar = h(`rect.${kind}`, { x: `${start}%`, width: `${width}%`, height: "100%" });
    start += width;
    return bar;
  });
  return h("svg.meter", { "aria-hidden": "true" }, bars);
}
