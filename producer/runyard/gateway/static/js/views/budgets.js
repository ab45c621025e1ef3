// Each shared budget as spent, held and free.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { count, moment, plural, usd } from "../format.js";
import { persist } from "../polling.js";
import { badge, code, empty, facts, heading, loading, meter } from "../widgets.js";

// The largest token cap. A batch gives it to a budget that has no other.
const NO_TOKEN_CAP = 1e15;

function cap(limit, spent, held, free, write, unit) {
  if (limit == null) return null;
  const key = (kind, name) => h(`span.key.${kind}`, {}, name);
  return h(
    "div.cap",
    {},
    meter(limit, [["spent", spent], ["held", held]]),
    facts(
      [
        [key("spent", "Spent"), write(spent)],
        [key("held", "Held"), write(held)],
        [key("free", "Free"), write(free)],
        [unit, write(limit)],
      ],
      "figures",
    ),
  );
}

function card(budget) {
  const used = budget.percentUsed;
  const percent = used > 0 && used < 1 ? "<1" : Math.floor(used);
  const tone = used >= 95 ? "bad" : used >= 80 ? "warn" : "idle";
  const renewal = budget.period ? `Renews each ${budget.period}, next on ${moment(budget.periodEnd)}.` : "Never renews.";
  const exhaustion = budget.onExhausted === "wait" ? "Runs wait when it is used up." : "Runs end when it is used up.";
  return h(
    "section.card.budget",
    { "aria-label": budget.name, "data-tone": tone === "idle" ? "live" : tone },
    h("header.row", {}, h("h2", {}, budget.name), h("span.end", {}, badge(tone, `${percent}% spent`))),
    cap(budget.usd, budget.spentUsd, budget.heldUsd, budget.remainingUsd, usd, "USD cap"),
    budget.tokens === NO_TOKEN_CAP
      ? h("p.quiet.small", {}, `${plural(budget.spentTokens, "token")} spent, with no token cap.`)
      : cap(budget.tokens, budget.spentTokens, budget.heldTokens, budget.remainingTokens, count, "Token cap"),
    h("p.quiet.small", {}, `${renewal} ${exhaustion}`),
  );
}

export function budgetsView({ root, signal }) {
  const list = h("div", {}, loading());
  root.append(heading("Budgets", h("p.quiet", {}, "Held is set aside for calls in flight.")), list);
  return persist(signal, async () => {
    const { items } = await get("budgets", signal);
    const advice = ["A budget caps all the runs that name it. See ", code("runyard budget --help"), "."];
    patch(list, items.length ? h("div.budgets", {}, items.map(card)) : empty("No budgets yet", advice));
  });
}
