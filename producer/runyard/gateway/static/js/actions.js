// Things that a person does: one at a time, with any refusal shown beside them.

import { h } from "./dom.js";

export const problemLine = () => h("p.problem", { role: "alert" });

/** Makes a listener that runs `work`, ignores presses until it is done, and writes its failure into `problem`. */
export function action(problem, work) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    problem.textContent = "";
    try {
      await work();
    } catch (error) {
      problem.textContent = error.message;
    } finally {
      busy = false;
    }
  };
}

/** Asks before something that cannot be undone. Resolves to true for yes. */
export function confirmed(question, consequence, yes) {
  const dialog = h(
    "dialog.card",
    { "aria-label": question },
    h("h2", {}, question),
    h("p", {}, consequence),
    h(
      "div.row",
      {},
      h("button", { onclick: () => dialog.close() }, "Keep going"),
      h("button.danger", { onclick: () => dialog.close("yes") }, yes),
    ),
  );
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
