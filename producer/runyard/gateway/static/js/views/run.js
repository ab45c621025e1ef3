// One run, live.

import { get, runPath } from "../api.js";
import { h, patch } from "../dom.js";
import { follow } from "../events.js";
import { persist, poller } from "../polling.js";
import { Approvals } from "../run/approvals.js";
import { controls } from "../run/controls.js";
import { details, specSheet } from "../run/details.js";
import { Progress } from "../run/progress.js";
import { Timeline } from "../run/timeline.js";
import { hasEnded, heading, loading, statusBadge } from "../widgets.js";

export async function runView({ root, signal, id }) {
  root.append(loading());
  const readSummary = () => get(runPath(id, "/summary"), signal);
  // A spec that was refused is recorded as a killed run, which has none to show.
  const readSpec = () =>
    get(runPath(id, "/spec"), signal).catch((error) => (error.mayPass ? Promise.reject(error) : {}));
  let [summary, spec] = await persist(signal, () => Promise.all([readSummary(), readSpec()]));

  const [progress, timeline, approvals] = [new Progress(), new Timeline(), new Approvals(id)];
  const { buttons, steering, problem, showFor } = controls(id, spec);
  const [status, sheet] = [h("span", { role: "status" }), h("div")];
  root.replaceChildren(
    heading(h("span.id", {}, id), status, buttons),
    problem,
    h(
      "div.run",
      {},
      h("div.card.story", {}, timeline.element, approvals.element, steering),
      h("aside.card", { "aria-label": "Details" }, sheet, specSheet(spec)),
    ),
  );

  function draw() {
    // No event marks a return to the queue, so a live run's status comes from its summary.
    const run = { ...summary, ...progress.state, ...(progress.ended ? {} : summary) };
    patch(status, statusBadge(run));
    patch(sheet, details(run, spec));
    showFor(run);
  }

  const summaries = poller(signal, async () => {
    summary = await readSummary();
    draw();
    return hasEnded(summary);
  });
  draw();
  timeline.begin(spec);
  if (!hasEnded(summary)) timeline.keepEndInView(signal);
  const events = follow(id, signal, (event) => {
    timeline.add(event);
    approvals.add(event);
    if (!progress.add(event)) return;
    draw();
    summaries.refresh();
  });
  await Promise.all([summaries.start(), events]);
}
