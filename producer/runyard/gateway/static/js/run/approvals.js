// The tool calls that wait for a person.

import { action, problemLine } from "../actions.js";
import { post, runPath } from "../api.js";
import { h } from "../dom.js";
import { show } from "../json.js";
import { code } from "../widgets.js";

export class Approvals {
  element = h("div.approvals", { "aria-live": "polite" });
  #cards = new Map();
  #runId;

  constructor(runId) {
    this.#runId = runId;
  }

  add({ stream, type, data }) {
    if (stream === "final") this.element.replaceChildren();
    if (stream !== "tool") return;
    if (type === "approval_requested" || type === "approval_resolved") this.#cards.get(data.id)?.remove();
    if (type === "approval_requested") this.#cards.set(data.id, this.element.appendChild(this.#card(data)));
  }

  #card(call) {
    const problem = problemLine();
    const reason = h("input", { "aria-label": "Reason for denying", placeholder: "Reason to deny" });
    const decide = (approved) => {
      const work = action(problem, () => {
        const why = !approved && reason.value.trim() ? { reason: reason.value } : {};
        const path = runPath(this.#runId, `/approvals/${encodeURIComponent(call.id)}`);
        return post(path, { approved, by: "dashboard", ...why });
      });
      // The next card slides under the pointer, where a double click's second half would decide it unread.
      return (event) => event.detail < 2 && work(event);
    };
    return h(
      "section.approval",
      { "aria-label": `Approval of ${call.name}` },
      h("h2", {}, code(call.name), " needs approval"),
      h("pre", {}, show(call.arguments)),
      h(
        "div.row",
        {},
        reason,
        h("button", { onclick: decide(false) }, "Deny"),
        h("button.primary", { onclick: decide(true) }, "Approve"),
      ),
      problem,
    );
  }
}
