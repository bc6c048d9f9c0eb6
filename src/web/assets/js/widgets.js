/** @file The small parts that several pages share. */

/** @import { Child } from "./dom.js" */
/** @import { Icon } from "./icons.js" */
/** @import { Changes, Status } from "./types.js" */
import { NoReply } from "./api.js";
import { fill, h, styled } from "./dom.js";
import { capital, STATUS_NAMES } from "./format.js";
import { icon } from "./icons.js";

/** Characters that are invisible or reorder others, and so could disguise a command or a patch. */
const UNSEEN = /((?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u;

/** Text in which each of those is written as its code. @param {string} text */
export function revealed(text) {
  /** @param {string} it */
  const name = (it) =>
    it === "\r" ? "CR" : `U+${it.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
  const fragment = document.createDocumentFragment();
  text
    .split(UNSEEN)
    .forEach((part, index) => fragment.append(index % 2 ? h("mark", name(part)) : part));
  return fragment;
}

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

/**
 * @param {"error" | "waiting" | "info" | "success"} tone
 * @param {string} text
 * @param {string?} [hint]
 * @param {...Child} more
 */
export function callout(tone, text, hint, ...more) {
  return h(
    "div.callout",
    { "data-tone": tone },
    icon(tone),
    h("div", sentence(text), hint && h("p", sentence(hint)), ...more),
  );
}

/** @param {unknown} error */
export function failure(error) {
  const element = callout("error", error instanceof Error ? error.message : String(error));
  if (error instanceof NoReply)
    addEventListener("reconnect", () => element.remove(), { once: true });
  return element;
}

/** Says why there is nothing to see, and what to do. @param {Icon} symbol @param {string} title @param {...Child} advice */
export function blank(symbol, title, ...advice) {
  return h("div.blank", icon(symbol), h("h2", title), ...advice);
}

/** An agent's name, always in the same colour. @param {string} name */
export function agentTag(name) {
  const hue = [...name].reduce((sum, letter) => (sum * 37 + letter.charCodeAt(0)) % 360, 0);
  return styled(h("span.agent", name), { hue });
}

/** @param {Status} status */
export const statusPill = (status, name = STATUS_NAMES[status]) =>
  h("span.pill", { "data-tone": status }, icon(status), h("span", name));

/** @param {string} label @param {number} value @param {number} max */
export const meter = (label, value, max) =>
  h("meter", { "aria-label": label, value, max, high: max * 0.8, optimum: 0 });

/** @param {string} label @param {HTMLElement} control @param {Child} [help] */
export const field = (label, control, help) =>
  h("div", h("label.field", label, control), help && h("small", help));

/** A page of its own, with controls beside its title. @param {string} title @param {Child[]} controls @param {...Child} body */
export const page = (title, controls, ...body) =>
  h(
    "div.scroller",
    { tabindex: 0 },
    h("div.page", h("header", h("h1", title), ...controls), ...body),
  );

/** @param {Pick<Changes, "insertions" | "deletions">} changes */
export function diffStat({ insertions, deletions }) {
  return h("span.stat", h("span.plus", `+${insertions}`), " ", h("span.minus", `−${deletions}`));
}

/** Text in a box that scrolls, also by keyboard, and a button that copies it. @param {string} text */
export function codeBox(text) {
  const onclick = async () => {
    await navigator.clipboard.writeText(text);
    fill(copy, icon("success"));
    setTimeout(() => fill(copy, icon("copy")), 1500);
  };
  const copy = h(
    "button.quiet",
    { type: "button", "aria-label": "Copy", title: "Copy", onclick },
    icon("copy"),
  );
  // Browsers keep the clipboard from a page that came over plain HTTP from another machine.
  return h("div.code", h("pre.box", { tabindex: 0 }, text), isSecureContext && copy);
}

/** The same for output whose end matters most: it opens there. @param {string} text */
export function tailBox(text) {
  const box = codeBox(text);
  box.classList.add("tail");
  return box;
}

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
 * Runs what the user asked for, one thing at a time, and shows why it failed. If its place has
 * left the page by then, it sends `unseenfailure` to the window.
 */
export class Actions {
  alert = h("div.alert", { role: "alert" });
  #busy = false;
  #explain;

  /** @param {(error: unknown) => Child} explain */
  constructor(explain = failure) {
    this.#explain = explain;
  }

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
      await work().catch((error) => {
        if (this.alert.isConnected) fill(this.alert, this.#explain(error));
        else dispatchEvent(new CustomEvent("unseenfailure", { detail: error.message }));
      });
      [this.#busy, control.ariaBusy] = [false, null];
      this.alert.scrollIntoView({ block: "nearest" });
    };
  }
}

/** The last load of each element: an earlier one that ends later must not replace it. @type {WeakMap<Element, unknown>} */
const loads = new WeakMap();

/**
 * Fills an element with what `load` makes, or with its failure and a way to try again.
 * @template {HTMLElement} E
 * @param {E} element
 * @param {() => Promise<Child[]>} load
 * @param {() => void} [onFilled]
 */
export function loading(element, load, onFilled) {
  if (!element.hasChildNodes()) fill(element, h("p.loading", icon("running"), "Loading…"));
  /** @param {unknown} error */
  const failed = (error) => {
    const retry = h("button", { onclick: () => loading(element, load, onFilled) }, "Try again");
    addEventListener("reconnect", () => retry.isConnected && retry.click(), { once: true });
    return [h("div.blank", { role: "alert" }, failure(error), retry)];
  };
  const mine = load().catch(failed);
  loads.set(element, mine);
  mine.then((children) => {
    if (loads.get(element) !== mine) return;
    fill(element, ...children);
    onFilled?.();
  });
  return element;
}

/** Ctrl+Enter submits a form from any of its fields. @param {KeyboardEvent} event */
export function submitOnCtrlEnter({ key, ctrlKey, metaKey, currentTarget }) {
  if (key === "Enter" && (ctrlKey || metaKey))
    /** @type {HTMLFormElement} */ (currentTarget).requestSubmit();
}
