/** @file Controls whose value lives in the store: in the URL, or in a draft. */

/** @import { Child } from "./dom.js" */
/** @import { Draft } from "./state/draft.js" */
/** @import { Store } from "./store.js" */
import { get } from "./api.js";
import { every, h, refill, throttled } from "./dom.js";
import { icon } from "./icons.js";
import { failure } from "./widgets.js";

/**
 * Buttons of which one is pressed. The URL's parameter `name` says which.
 * @template {string} K
 */
export class Switcher {
  /**
   * @param {Store} store
   * @param {{ name: string, label: string, choices: Record<K, Child[] | string>, usual: NoInfer<K> }} options
   * @param {AbortSignal} signal
   */
  constructor(store, { name, label, choices, usual }, signal) {
    const keys = /** @type {K[]} */ (Object.keys(choices));
    /** @param {(choice: K) => void} listener */
    this.watch = (listener) => store.watch(this.chosen, listener, signal);
    this.chosen = () => keys.find((key) => key === store.route.query[name]) ?? usual;
    const buttons = keys.map((key) => {
      const onclick = () => store.setQuery({ [name]: key === usual ? "" : key });
      return h("button", { type: "button", value: key, onclick }, ...[choices[key]].flat());
    });
    this.watch((choice) => {
      for (const button of buttons) button.ariaPressed = String(button.value === choice);
    });
    this.element = h("div.switcher", { role: "group", "aria-label": label }, ...buttons);
  }
}

/**
 * Makes a function that ties a control to one field of a draft, both ways.
 * @template {Record<string, unknown>} T
 * @param {Store} store
 * @param {Draft<T>} draft
 * @param {AbortSignal} signal
 */
export function binder(store, draft, signal) {
  /**
   * @template {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} C
   * @param {keyof T & string} name
   * @param {C} control
   */
  return (name, control) => {
    const property = control.type === "checkbox" ? "checked" : "value";
    const target = /** @type {Record<string, unknown>} */ (/** @type {unknown} */ (control));
    control.name = name;
    control.addEventListener("input", () =>
      draft.set(/** @type {Partial<T>} */ ({ [name]: target[property] })),
    );
    // Assigning what is there already would move the caret.
    store.watch(
      () => draft.value[name],
      (value) => target[property] === value || (target[property] = value),
      signal,
    );
    return control;
  };
}

/**
 * Shows what a route says, and asks again now and then, and when the caller calls `refresh`.
 * @template T
 * @param {string} path
 * @param {number} ms
 * @param {(reply: T) => void} show
 * @param {AbortSignal} signal
 */
export function poll(path, ms, show, signal) {
  const status = h("div.alert", { role: "alert" }, h("p.loading", icon("running"), "Loading…"));
  const refresh = throttled(async () => {
    try {
      show(await get(path, signal));
      refill(status);
    } catch (error) {
      refill(status, failure(error));
    }
  }, 200);
  every(ms, () => document.hidden || refresh(), signal);
  refresh();
  return { status, refresh };
}
