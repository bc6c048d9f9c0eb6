/** @file The small parts that several pages share. */

/** @import { Child } from "./dom.js" */
/** @import { Icon } from "./icons.js" */
/** @import { Changes } from "./types.js" */
import { fill, h } from "./dom.js";
import { capital } from "./format.js";
import { icon } from "./icons.js";

/** A sentence of the API's, whose backticks mark code. @param {string} text */
export function sentence(text) {
  return h(
    "span",
    null,
    ...capital(text)
      .split(/`([^`]+)`/)
      .map((part, index) => (index % 2 ? h("code", part) : part)),
  );
}

/** @param {"error" | "waiting" | "info"} tone @param {string} text @param {string?} [hint] */
export function callout(tone, text, hint) {
  return h(
    "div.callout",
    { "data-tone": tone },
    icon(tone),
    h("div", sentence(text), hint && h("p", sentence(hint))),
  );
}

/** @param {unknown} error */
export function failure(error) {
  return callout("error", error instanceof Error ? error.message : String(error));
}

/** Says why there is nothing to see, and what to do. @param {Icon} symbol @param {string} title @param {...Child} advice */
export function blank(symbol, title, ...advice) {
  return h("div.blank", icon(symbol), h("h2", title), ...advice);
}

/** An agent's name, always in the same colour. @param {string} name */
export function agentTag(name) {
  const tag = h("span.agent", name);
  const hue = [...name].reduce((sum, letter) => (sum * 37 + letter.charCodeAt(0)) % 360, 0);
  tag.style.setProperty("--hue", String(hue));
  return tag;
}

/** @param {Pick<Changes, "insertions" | "deletions">} changes */
export function diffStat({ insertions, deletions }) {
  return h("span.stat", h("span.plus", `+${insertions}`), " ", h("span.minus", `−${deletions}`));
}

/** Text in a box that scrolls, also by keyboard. @param {...Child} text */
export const codeBox = (...text) => h("pre.box", { tabindex: 0 }, ...text);

/**
 * A section that opens. Its body is built when it does, so a closed one costs little.
 * @param {string} kind
 * @param {Child[]} summary
 * @param {() => Child[]} body
 */
export function fold(kind, summary, body, open = false) {
  const content = h("div.content", null, ...(open ? body() : []));
  const ontoggle = () => details.open && !content.hasChildNodes() && fill(content, ...body());
  const details = h(
    `details.fold.${kind}`,
    { open, ontoggle },
    h("summary", null, ...summary),
    content,
  );
  return details;
}

/**
 * Buttons of which one is pressed.
 * @template {string} K
 * @param {string} label
 * @param {Record<K, Child[]>} choices
 * @param {NoInfer<K>} first
 * @param {(choice: K) => void} choose
 */
export function switcher(label, choices, first, choose) {
  const buttons = /** @type {K[]} */ (Object.keys(choices)).map((key) => {
    const onclick = () => {
      for (const other of buttons) other.ariaPressed = String(other === button);
      choose(key);
    };
    const button = h(
      "button",
      { type: "button", "aria-pressed": String(key === first), onclick },
      ...choices[key],
    );
    return button;
  });
  return h("div.switcher", { role: "group", "aria-label": label }, ...buttons);
}

/** Runs what the user asked for, one thing at a time, and shows why it failed. */
export class Actions {
  alert = h("div.alert", { role: "alert" });
  #busy = false;

  /**
   * Makes a handler for a click or a submit.
   * @param {() => Promise<unknown>} work
   */
  run(work) {
    return async (/** @type {Event} */ event) => {
      event.preventDefault();
      // A double click must not also hit whatever takes this button's place.
      if (this.#busy || (event instanceof MouseEvent && event.detail > 1)) return;
      const control = /** @type {HTMLElement} */ (event.currentTarget);
      [this.#busy, control.ariaBusy] = [true, "true"];
      fill(this.alert);
      await work().catch((error) => fill(this.alert, failure(error)));
      [this.#busy, control.ariaBusy] = [false, null];
    };
  }
}

/**
 * Fills an element with what `load` makes, or with its failure and a way to try again.
 * @template {HTMLElement} E
 * @param {E} element
 * @param {() => Promise<Child[]>} load
 */
export function loading(element, load) {
  if (!element.hasChildNodes()) fill(element, h("p.loading", icon("running"), "Loading…"));
  const retry = h("button", { onclick: () => loading(element, load) }, "Try again");
  load().then(
    (children) => fill(element, ...children),
    (error) => fill(element, h("div.blank", { role: "alert" }, failure(error), retry)),
  );
  return element;
}

/** Ctrl+Enter submits a form from any of its fields. @param {KeyboardEvent} event */
export function submitOnCtrlEnter({ key, ctrlKey, metaKey, currentTarget }) {
  if (key === "Enter" && (ctrlKey || metaKey))
    /** @type {HTMLFormElement} */ (currentTarget).requestSubmit();
}
