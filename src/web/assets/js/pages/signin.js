/** @file What is shown until a token has worked. */

import { h } from "../dom.js";
import { credentials } from "../state/credentials.js";
import { blank, callout, codeBox, sentence } from "../widgets.js";

export const UNREACHABLE =
  "The daemon cannot be reached. Reconnecting… If it has stopped, run `subagentd serve`.";

/** @param {() => void} giveUp */
export function waitingPage(giveUp) {
  const leave = h("button", { onclick: giveUp }, "Use another token");
  return h(
    "main",
    blank("running", "Waiting for the daemon", h("p", sentence(UNREACHABLE)), leave),
  );
}

/** @param {(token: string) => void} signIn */
export function signInPage(signIn) {
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(token.value.trim());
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
          "It may be mistyped, cut short or revoked.",
        ),
      ),
    h("p", "Run this on the daemon's machine, and open the link that it prints:"),
    codeBox("subagentd ui"),
    h("label.field", "Or paste a token", token),
    h("button.primary", "Sign in"),
  );
  return h("main", form);
}
