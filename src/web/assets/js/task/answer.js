/** @file The answer tab: the last turn's answer, rendered or as it was written. */

/** @import { Task } from "../types.js" */
/** @import { LiveTask } from "./page.js" */
import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { Markdown } from "../markdown.js";
import { blank, callout, loading, switcher } from "../widgets.js";

const MOST_BYTES = 256 * 1024;

/** @param {LiveTask} live */
export function answerTab(live) {
  const column = h("div.column");
  /** @type {number | null | undefined} */
  let turn;
  live.watch(({ final_turn }) => {
    if (final_turn !== turn)
      loading(column, async () =>
        answer(await get(`${live.path}?max_bytes=${MOST_BYTES}`, live.signal)),
      );
    turn = final_turn;
  });
  return h(
    "div.panel",
    h("div.scroller", { tabindex: 0, role: "region", "aria-label": "Answer" }, column),
  );
}

/** @param {Task} task */
function answer({ final, final_turn, truncated }) {
  if (final === null)
    return [blank("queued", "No answer yet", h("p", "It appears here when the turn ends."))];
  if (!final.trim())
    return [
      blank(
        "info",
        "The turn ended without an answer",
        h("p", "The conversation shows what happened."),
      ),
    ];
  const views = { Rendered: new Markdown(final).element, Source: h("div.output", h("pre", final)) };
  const body = h("div", views.Rendered);
  const toggle = switcher(
    "Show as",
    { Rendered: ["Rendered"], Source: ["Source"] },
    "Rendered",
    (view) => fill(body, views[view]),
  );
  return [
    h("div.toolbar", h("span", `Turn ${final_turn}`), toggle),
    truncated.includes("final") &&
      callout(
        "info",
        "This is only part of the answer. Download `final.md`, under Details, for the whole.",
      ),
    body,
  ];
}
