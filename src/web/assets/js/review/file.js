/** @file One file's patch, in colour, and the comments on its lines. A long one is shown bit by bit. */

/** @import { Line } from "../model/patch.js" */
/** @import { FileChange } from "../types.js" */
/** @import { Review } from "./comments.js" */
import { getText } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { fileLines, lineKey, lineName } from "../model/patch.js";
import { diffStat, revealed } from "../widgets.js";

const MOST_CHARACTERS = 4_000_000;
const LONGEST_LINE = 2000;
export const LINES_AT_ONCE = 1500;

/** @param {FileChange} file */
export function fileSummary(file) {
  const { path, from, change, binary } = file;
  const remarks = [
    { added: "new", deleted: "deleted", renamed: "", modified: "" }[change],
    binary && "binary",
  ];
  return [
    h("code", revealed(from ? `${from} → ${path}` : path)),
    ...remarks.map((remark) => remark && h("span.pill", remark)),
    !binary && diffStat(file),
  ];
}

/** Each patch takes git a while, and the browser has few connections. @type {Promise<unknown>} */
let queue = Promise.resolve();

/**
 * @param {string} taskPath
 * @param {FileChange} file
 * @param {Review?} review Null if no comments can be made.
 * @param {AbortSignal} signal
 */
export async function filePatch(taskPath, { path, binary }, review, signal) {
  if (binary) return [h("small", "A binary file has no lines to show.")];
  const url = `${taskPath}/diff?${new URLSearchParams({ path })}`;
  const reading = queue.then(() => getText(url, MOST_CHARACTERS, signal));
  queue = reading.catch(() => {});
  const { text, isCut } = await reading;
  const lines = fileLines(text);
  if (!lines.length) return [h("small", "There are no lines to show.")];
  const element = h("div.patch", { onkeydown: moveFocus }, ...rows(lines, path, review));
  element.querySelector(".line button")?.setAttribute("tabindex", "0");
  return [
    element,
    isCut && h("small", "The rest is too large to show. Download the patch for it."),
  ];
}

/** @param {Line[]} lines @param {string} path @param {Review?} review @returns {HTMLElement[]} */
function rows(lines, path, review) {
  const shown = lines.slice(0, LINES_AT_ONCE).map((line) => row(line, path, review));
  const rest = lines.slice(LINES_AT_ONCE);
  const onclick = () => {
    more.replaceWith(...rows(rest, path, review));
    review?.arrange();
  };
  const more = h("button.earlier", { onclick }, `Show more (${count(rest.length, "line")})`);
  return rest.length ? [...shown, more] : shown;
}

/** @param {Line} line @param {string} path @param {Review?} review */
function row(line, path, review) {
  const { change, before, after, text } = line;
  const cut = text.length > LONGEST_LINE && `… (${count(text.length, "character")})`;
  const element = h(
    "div.line",
    { "data-change": change, "data-before": before, "data-after": after },
    h("span", revealed(text.slice(0, LONGEST_LINE)), cut),
  );
  if (!review || change === "hunk") return element;
  element.prepend(h("button", { tabindex: -1, "aria-label": `Comment on ${lineName(line)}` }));
  // A click that ends a selection is not meant for the line.
  element.addEventListener("click", ({ target }) => {
    if (target instanceof HTMLButtonElement || getSelection()?.type !== "Range")
      review.begin(path, line);
  });
  review.anchor(`${path} ${lineKey(line)}`, element);
  return element;
}

/** A patch is one stop for Tab, and the arrows go from line to line. @param {KeyboardEvent} event */
function moveFocus(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !(event.target instanceof HTMLButtonElement)) return;
  event.preventDefault();
  const buttons = [.../** @type {HTMLElement} */ (event.currentTarget).querySelectorAll("button")];
  buttons[buttons.indexOf(event.target) + step]?.focus();
}
