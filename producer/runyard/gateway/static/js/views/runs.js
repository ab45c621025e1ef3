// Runs, newest first, filtered by the address's query.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { capital, count, usd } from "../format.js";
import { raceLink, runLink, runsLink } from "../links.js";
import { persist } from "../polling.js";
import { code, empty, heading, labelChips, loading, since, statusBadge, table } from "../widgets.js";

const STATUSES = ["queued", "running", "waiting", "completed", "killed"];
const FILTERS = ["status", "agentId", "label"];

const COLUMNS = [
  { title: "Run", cell: (run) => h("a.id", { href: runLink(run.runId), title: run.runId }, run.runId) },
  { title: "Status", cell: statusBadge },
  { title: "Agent", kind: ".wide", cell: agentLink },
  { title: "Labels", kind: ".wide", cell: (run) => h("div.chips", {}, kinship(run), labelChips(run.labels)) },
  { title: "Tokens", kind: ".number.wide", cell: (run) => count(run.tokensSpent) },
  { title: "Cost", kind: ".number", cell: (run) => usd(run.costUsd) },
  { title: "Submitted", kind: ".number.wide.quiet", cell: (run) => since(run.submittedAt) },
];

function agentLink({ agentId }) {
  return h("a.subtle", { href: runsLink({ agentId }) }, agentId);
}

function kinship({ raceId, parentId }) {
  if (raceId) return h("a.chip.kin", { href: raceLink(raceId), title: raceId }, "race");
  return parentId && h("a.chip.kin", { href: runLink(parentId), title: `Of ${parentId}` }, "sub-run");
}

/** The first page of this query, with each named filter set to a list of values. */
function changed(query, changes) {
  const next = new URLSearchParams(query);
  next.delete("cursor");
  for (const [name, values] of Object.entries(changes)) {
    next.delete(name);
    for (const value of values) if (value.trim()) next.append(name, value.trim());
  }
  return runsLink(next);
}

function statusTabs(query, counts) {
  // The counts are of all runs, so they would mislead beside another filter.
  const counted = query.has("agentId") || query.has("label") ? {} : counts;
  return ["", ...STATUSES].map((status) => {
    const current = (query.get("status") ?? "") === status;
    return h(
      "a",
      { id: `status-${status}`, href: changed(query, { status: [status] }), "aria-current": current && "true" },
      capital(status || "all"),
      status in counted && h("span.quiet", {}, count(counted[status])),
    );
  });
}

function filterForm(query) {
  const field = (id, name, placeholder, value) =>
    h("input", { id, type: "search", "aria-label": name, placeholder, value, spellcheck: "false" });
  const agent = field("agent", "Agent", "Agent", query.get("agentId"));
  const labels = field("labels", "Labels", "label=value, …", query.getAll("label").join(", "));
  labels.pattern = " *|[^=]+=.*";
  labels.title = "name=value, with commas between several";
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = changed(query, { agentId: [agent.value], label: labels.value.split(/,(?=[^,=]+=)/) });
  };
  return h("form.row", { role: "search", onsubmit }, agent, labels, h("button", { id: "filter" }, "Filter"));
}

function openForm() {
  const field = h("input", { "aria-label": "Run id", placeholder: "Open a run by id", spellcheck: "false" });
  const onsubmit = (event) => {
    event.preventDefault();
    if (field.value.trim()) location.hash = runLink(field.value.trim());
  };
  return h("form.end", { onsubmit }, field);
}

function listing(query, page) {
  const paging = h(
    "nav.paging",
    { "aria-label": "Pages" },
    query.has("cursor") && h("a", { href: changed(query, {}) }, "← Newest"),
    page.cursor && h("a.end", { href: runsLink([...filtersOf(query), ["cursor", page.cursor]]) }, "Older →"),
  );
  if (page.items.length) return [table("Runs", COLUMNS, page.items), paging];
  if (query.size) return [empty("No runs match", h("a", { href: runsLink() }, "Clear the filters")), paging];
  return empty("No runs yet", "Start one with ", code("runyard submit spec.yaml"), ", and it will appear here.");
}

const filtersOf = (query) => [...query].filter(([name]) => FILTERS.includes(name));

export function runsView({ root, signal, query }) {
  const tabs = h("nav.tabs", { "aria-label": "Status" }, statusTabs(query, {}));
  const notice = h("div");
  const list = h("div", {}, loading());
  root.append(heading("Runs", openForm()), h("div.toolbar", {}, tabs, filterForm(query)), notice, list);
  const asked = new URLSearchParams([...query].filter(([name]) => [...FILTERS, "cursor"].includes(name)));
  return persist(signal, async () => {
    const [page, fleet] = await Promise.all([get(`runs?${asked}`, signal), get("fleet", signal)]);
    const stranded = fleet.counts.queued > 0 && !fleet.workers.length;
    patch(tabs, statusTabs(query, fleet.counts));
    patch(notice, stranded && h("p.notice", {}, "No worker is running. Start one with ", code("runyard worker"), "."));
    patch(list, listing(asked, page));
  });
}
