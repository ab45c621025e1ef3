// Asks for the gateway's token.

import { token } from "../api.js";
import { h } from "../dom.js";
import { code } from "../widgets.js";

export function signInView(root, refused, onToken) {
  // A header cannot carry other characters.
  const field = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(field.value.trim());
    onToken();
  };
  root.append(
    h(
      "form.card.sign-in",
      { onsubmit },
      h("h1", {}, "Sign in"),
      h("p.quiet", {}, "Enter the gateway's ", code("RUNYARD_API_TOKEN"), ". It is kept until this tab closes."),
      h("label", {}, "API token", field),
      refused && h("p.problem", { role: "alert" }, "The gateway refused that token."),
      h("button.primary", {}, "Sign in"),
    ),
  );
  field.focus();
}
