/** @file Building elements, and timing their updates. A string only ever becomes a text node. */

/**
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>} Attributes
 */

/**
 * `h("a.button", { href, onclick }, "Open")`. The attributes may be left out.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K | `${K}.${string}`} selector
 * @param {Attributes | Child} [first]
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function h(selector, first, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(/** @type {K} */ (tag));
  if (classes.length) element.classList.add(...classes);
  if (!first || typeof first === "string" || first instanceof Node) {
    return fill(element, /** @type {Child} */ (first), ...children);
  }
  for (const [name, value] of Object.entries(first)) {
    if (typeof value === "function")
      element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  return fill(element, ...children);
}

/**
 * Replaces an element's children.
 * @template {Element} E
 * @param {E} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  element.replaceChildren(
    ...children.filter((child) => typeof child === "string" || child instanceof Node),
  );
  return element;
}

/**
 * The same, unless it would look as it does. That spares the focus and the selection.
 * @param {Element} element
 * @param {...Child} children
 */
export function refill(element, ...children) {
  const wanted = fill(/** @type {Element} */ (element.cloneNode()), ...children);
  if (!wanted.isEqualNode(element)) element.replaceChildren(...wanted.childNodes);
}

/**
 * Makes `children` an element's children, and moves only those that are out of place.
 * @param {Element} element
 * @param {Element[]} children
 */
export function arrange(element, children) {
  const [focused, wanted] = [document.activeElement, new Set(children)];
  for (const child of [...element.children]) if (!wanted.has(child)) child.remove();
  let next = element.firstElementChild;
  for (const child of children) {
    if (child === next) next = child.nextElementSibling;
    else element.insertBefore(child, next);
  }
  if (focused instanceof HTMLElement && focused !== document.activeElement)
    focused.focus({ preventScroll: true });
}

/**
 * Makes a function that shows a list in `parent`. An item keeps its element for as long as it keeps
 * its key, and with that the focus, the pointer and what has been typed.
 * @template T
 * @param {Element} parent
 * @param {(item: T) => unknown} keyOf
 * @param {(item: T) => { element: Element, show?: (item: T) => void }} create
 * @returns {(items: T[]) => void}
 */
export function keyed(parent, keyOf, create) {
  /** @type {Map<unknown, ReturnType<typeof create>>} */
  let views = new Map();
  return (items) => {
    views = new Map(items.map((item) => [keyOf(item), views.get(keyOf(item)) ?? create(item)]));
    for (const item of items) views.get(keyOf(item))?.show?.(item);
    arrange(
      parent,
      [...views.values()].map(({ element }) => element),
    );
  };
}

/**
 * Hands numbers to the style sheet.
 * @template {HTMLElement} E
 * @param {E} element
 * @param {Record<string, number>} values
 */
export function styled(element, values) {
  for (const [name, value] of Object.entries(values))
    element.style.setProperty(`--${name}`, String(value));
  return element;
}

/** @param {number} ms @returns {Promise<void>} */
export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/**
 * Waits until `holds`, looking again at each event of that name.
 * @param {EventTarget} target
 * @param {string} name
 * @param {() => boolean} holds
 * @param {AbortSignal} signal
 */
export async function until(target, name, holds, signal) {
  while (!holds())
    await new Promise((resolve) => target.addEventListener(name, resolve, { once: true, signal }));
}

/**
 * Makes a function that runs `work` at once, or if it is running or resting, once more after that.
 * @param {() => unknown} work
 * @param {number} restMs
 */
export function throttled(work, restMs) {
  let [busy, wanted] = [false, false];
  return async () => {
    wanted = true;
    if (busy) return;
    busy = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
        await sleep(restMs);
      }
    } finally {
      busy = false;
    }
  };
}

/** @param {number} ms @param {() => void} work @param {AbortSignal} signal */
export function every(ms, work, signal) {
  const timer = setInterval(work, ms);
  signal.addEventListener("abort", () => clearInterval(timer));
}
