/** @file What is shown without a token. */

import { credentials } from "../api.js";
import { h } from "../dom.js";
import { callout, codeBox } from "../widgets.js";

export function signInPage() {
  const token = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "\\s*[ -~]+\\s*",
  });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    credentials.set(token.value.trim());
  };
  const form = h(
    "form.signin",
    { onsubmit },
    h("img", { src: "assets/icon.svg", alt: "" }),
    h("h1", "Sign in to subagentd"),
    credentials.refused &&
      h(
        "div",
        { role: "alert" },
        callout(
          "error",
          "The daemon does not accept that token.",
          "It may be mistyped or revoked.",
        ),
      ),
    h("p", "Run this on the daemon's machine, and open the link that it prints:"),
    codeBox("subagentd ui"),
    h("label.field", "Or paste a token", token),
    h("button.primary", "Sign in"),
  );
  return h("main", form);
}
