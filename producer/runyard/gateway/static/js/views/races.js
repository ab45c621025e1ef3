// Recent races. Nothing indexes them, so they are found through their runs.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { ABSENT, count, plural, usd } from "../format.js";
import { raceLink } from "../links.js";
import { persist } from "../polling.js";
import { badge, code, empty, hasEnded, heading, loading, since, table } from "../widgets.js";

const PAGE_SIZE = 200;
const MOST_PAGES = 3;

const winnerOf = ({ runs }) => runs.find((run) => run.status === "completed");

const winnerName = (run) => (run?.agentId === "default" ? run.runId : (run?.agentId ?? ABSENT));

export function total(runs, field) {
  return runs.some((run) => run[field] == null) ? null : runs.reduce((sum, run) => sum + run[field], 0);
}

export function raceBadge(runs) {
  if (winnerOf({ runs })) return badge("good", "Won");
  return runs.every(hasEnded) ? badge("idle", "No winner") : badge("live", "Racing");
}

const COLUMNS = [
  { title: "Race", cell: ({ id }) => h("a.id", { href: raceLink(id), title: id }, id) },
  { title: "Status", cell: ({ runs }) => raceBadge(runs) },
  { title: "Winner", kind: ".wide", cell: (race) => winnerName(winnerOf(race)) },
  { title: "Runs", kind: ".number.wide", cell: ({ runs }) => count(runs.length) },
  { title: "Cost", kind: ".number", cell: ({ runs }) => usd(total(runs, "costUsd")) },
  { title: "Submitted", kind: ".number.wide.quiet", cell: ({ runs }) => since(runs[0].submittedAt) },
];

/** Reads a few pages of runs, and on while a race is cut by a page's end. */
async function scan(cursor, signal) {
  const runs = [];
  let lastRace;
  for (let pages = 0; pages < MOST_PAGES || lastRace; pages += 1) {
    const page = await get(`runs?${new URLSearchParams({ limit: PAGE_SIZE, ...(cursor && { cursor }) })}`, signal);
    if (pages >= MOST_PAGES) {
      // The cursor stays, so the next scan is told to pass over this race.
      runs.push(...page.items.filter((run) => run.raceId === lastRace));
      break;
    }
    runs.push(...page.items);
    cursor = page.cursor;
    lastRace = cursor && page.items.at(-1)?.raceId;
    if (!cursor) break;
  }
  return { runs, older: cursor && new URLSearchParams({ cursor, ...(lastRace && { skip: lastRace }) }) };
}

function listing({ runs, older }, skip) {
  const contestants = runs.filter(({ raceId }) => raceId && raceId !== skip);
  const races = [...Map.groupBy(contestants, (run) => run.raceId)].map(([id, runs]) => ({ id, runs }));
  const title = older ? `No races among these ${plural(runs.length, "run")}` : "No races";
  const advice = ["In a race, the first run to pass its checks wins. See ", code("runyard race --help"), "."];
  return [
    races.length ? table("Races", COLUMNS, races) : empty(title, advice),
    older && h("nav.paging", { "aria-label": "Pages" }, h("a.end", { href: `#/races?${older}` }, "Older →")),
  ];
}

export function racesView({ root, signal, query }) {
  const list = h("div", {}, loading());
  root.append(heading("Races"), list);
  return persist(signal, async () => patch(list, listing(await scan(query.get("cursor"), signal), query.get("skip"))));
}
