/** @file The end of the conversation: what the task is doing, or why it is not. */

/** @import { OpenTask } from "../state/open-task.js" */
/** @import { Task } from "../types.js" */
import { request } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { doing, isFinished, total } from "../format.js";
import { icon } from "../icons.js";
import { Actions, callout, tailBox, field } from "../widgets.js";
import { problem } from "./blocks.js";

/** @param {OpenTask} open */
export function outlook(open) {
  const [streams, state, remedy] = [h("div.streams"), h("div"), h("div")];
  open.watch((task) => {
    refill(streams, ...otherOutput(task, open));
    refill(state, progress(task));
  });
  open.store.watch(
    () => isOverBudget(open.now) && !open.store.grant.read_only,
    (isSpent) => fill(remedy, isSpent && raiseBudget(open)),
    open.signal,
  );
  return [streams, state, remedy];
}

/** What is in no event: a terminal's screen, and stderr where it matters. @param {Task} task @param {OpenTask} open */
function otherOutput(task, { protocol, plain }) {
  /** @param {string} caption @param {string} text */
  const figure = (caption, text) =>
    !!text.trim() && h("figure", h("figcaption", caption), tailBox(text));
  return [
    protocol === "pty" && figure("Screen", task.stdout_tail),
    (plain || task.status === "error") && figure("Standard error", task.stderr_tail),
  ];
}

/** @param {Task} task */
function progress(task) {
  const { status, reason, error, after } = task;
  if (error) return problem(error, reason);
  if (reason === "shutdown")
    return callout(
      "info",
      "The daemon shut down and stopped this task.",
      "Send a message to resume it.",
    );
  if (status !== "running" && status !== "queued") return null;
  const awaited = status === "queued" ? after : [];
  const links = awaited.map((id) => h("a.id", { href: `#/tasks/${id}` }, id.slice(0, 8)));
  return h("p.progress", { "data-tone": status }, icon(status), h("span", doing(task)), ...links);
}

/** Whether it takes no message until its own budget is raised. @param {Task} task */
function isOverBudget(task) {
  const { cost_usd = Infinity, tokens = Infinity } = task.budget;
  const used = total(task.usage);
  const isSpent = (used.cost ?? 0) >= cost_usd || (used.tokens ?? 0) >= tokens;
  return isFinished(task) && (isSpent || task.reason === "budget");
}

/** @param {OpenTask} open */
function raiseBudget(open) {
  const limits = /** @type {const} */ ([
    ["cost_usd", "New budget in dollars", "any"],
    ["tokens", "New budget in tokens", 1],
  ]).flatMap(([name, label, step]) => {
    const limit = open.now.budget[name];
    const input =
      limit &&
      h("input", { type: "number", required: true, name, min: limit, step, value: 2 * limit });
    return input ? [{ label, input }] : [];
  });
  const [actions, draft] = [new Actions(), open.store.draft(`budget ${open.id}`, {})];
  const onsubmit = actions.run(async () => {
    const budget = Object.fromEntries(limits.map(({ input }) => [input.name, input.valueAsNumber]));
    await request(open.path, { method: "PATCH", body: JSON.stringify({ budget }) });
    await draft.post(`${open.path}/send`, { message: "Go on.", when: "steer" });
    open.refresh();
  });
  const fields = limits.map(({ label, input }) => field(label, input));
  // With no limit of its own, it has spent its token's day or its parent's budget.
  return (
    fields.length > 0 &&
    h("form.raise", { onsubmit }, ...fields, h("button", "Raise it and go on"), actions.alert)
  );
}
