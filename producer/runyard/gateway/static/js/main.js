// Shows the view that the address names.

import { ApiError, token } from "./api.js";
import { h } from "./dom.js";
import { capital } from "./format.js";
import { budgetsView } from "./views/budgets.js";
import { raceView } from "./views/race.js";
import { racesView } from "./views/races.js";
import { runView } from "./views/run.js";
import { runsView } from "./views/runs.js";
import { signInView } from "./views/sign-in.js";
import { workersView } from "./views/workers.js";
import { empty } from "./widgets.js";

// A view fills `root` and keeps it fresh until `signal` aborts. What it throws is shown in its place.
const VIEWS = new Map([
  ["runs", runsView],
  ["runs/", runView],
  ["races", racesView],
  ["races/", raceView],
  ["budgets", budgetsView],
  ["workers", workersView],
]);

const main = document.querySelector("main");
const signOut = document.getElementById("sign-out");
let current = new AbortController();

function address() {
  const [, section, id, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/);
  return { section: section || "runs", id: decoded(id), query: new URLSearchParams(query) };
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function clear(title) {
  current.abort();
  current = new AbortController();
  document.title = `${title} · Runyard`;
  signOut.hidden = !token.get();
  const root = h("div");
  main.replaceChildren(root);
  return { root, signal: current.signal };
}

function showProblem(title, message) {
  clear(title).root.append(empty(title, message, " ", h("a", { href: "#/runs" }, "See all runs")));
}

async function route() {
  const { section, id, query } = address();
  for (const link of document.querySelectorAll(".masthead nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  const view = VIEWS.get(id ? `${section}/` : section);
  if (!view) return showProblem("Not found", "There is no such page.");
  const { root, signal } = clear(id || capital(section));
  try {
    await view({ root, signal, id, query });
  } catch (error) {
    if (signal.aborted) return;
    showProblem(error.status === 404 ? "Not found" : "This cannot be shown", error.message);
    if (!(error instanceof ApiError)) throw error;
  }
}

addEventListener("hashchange", () => {
  const focused = document.activeElement.id;
  route();
  scrollTo(0, 0);
  (document.getElementById(focused) ?? main).focus({ preventScroll: true });
});

addEventListener("unauthorized", () => {
  const refused = Boolean(token.get());
  token.forget();
  signInView(clear("Sign in").root, refused, route);
});

signOut.addEventListener("click", () => {
  token.forget();
  route();
});

route();
