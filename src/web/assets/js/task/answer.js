/** @file The answer tab: the last turn's answer, rendered or as it was written. */

/** @import { OpenTask } from "../state/open-task.js" */
/** @import { Task } from "../types.js" */
import { get } from "../api.js";
import { Switcher } from "../controls.js";
import { fill, h } from "../dom.js";
import { Markdown } from "../markdown.js";
import { blank, callout, codeBox, loading } from "../widgets.js";
import { readBack } from "./history.js";

const MOST_BYTES = 256 * 1024;

/** @type {Record<string, string | undefined>} */
const CUT_BY = { stopped: "was stopped", interrupted: "was interrupted", error: "failed" };

/** @param {OpenTask} open */
export function answerTab(open) {
  const column = h("div.column");
  open.store.watch(
    () => open.now.final_turn,
    () => loading(column, () => answer(open)),
    open.signal,
  );
  return h(
    "div.panel",
    h("div.scroller", { tabindex: 0, role: "region", "aria-label": "Answer" }, column),
  );
}

/** Says so if the last turn up to `seq` was cut short. @param {string} path @param {number} seq @param {AbortSignal} signal */
export async function partialMark(path, seq, signal) {
  const end = (await readBack(path, seq, signal)).findLast((event) => event.type === "turn_end");
  const cutBy = CUT_BY[end?.outcome ?? ""];
  return cutBy && callout("waiting", `This answer is partial: its turn ${cutBy}.`);
}

/** @param {OpenTask} open */
async function answer({ store, path, plain, signal }) {
  /** @type {Task} */
  const { final, final_turn, output, truncated, seq } = await get(
    `${path}?max_bytes=${MOST_BYTES}`,
    signal,
  );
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
  const [body, source] = [h("div.answer"), codeBox(final)];
  const choices = { rendered: "Rendered", source: "Source" };
  const isProse = !plain && output === null;
  const views =
    isProse &&
    new Switcher(store, { name: "view", label: "Show as", choices, usual: "rendered" }, signal);
  if (views)
    views.watch((view) => fill(body, view === "source" ? source : new Markdown(final).element));
  else fill(body, source);
  return [
    h("div.toolbar", h("span", `Turn ${final_turn}`), views && views.element),
    await partialMark(path, seq, signal),
    truncated.includes("final") &&
      callout(
        "info",
        "This is only part of the answer. Download `final.md`, under Details, for the whole.",
      ),
    body,
  ];
}
