/** @file The top of a task's page: its title, its status and its facts. */

/** @import { Icon } from "../icons.js" */
/** @import { OpenTask } from "../state/open-task.js" */
/** @import { Summary } from "../types.js" */
import { post, request } from "../api.js";
import { every, h, refill } from "../dom.js";
import { compact, dollars, duration, isFinished, isMerged, spent, total } from "../format.js";
import { icon } from "../icons.js";
import { origin, placeNames } from "../model/places.js";
import { Actions, agentTag, meter, statusPill } from "../widgets.js";

/** @param {OpenTask} open @param {HTMLElement} tabs */
export function heading(open, tabs) {
  const { store, signal } = open;
  const [status, facts, actions] = [
    h("span.status", { role: "status" }),
    h("div.facts"),
    new Actions(),
  ];
  const onstop = actions.run(() => post(`${open.path}/stop`, {}).then(() => open.fetch()));
  const ondelete = actions.run(async () => {
    if (!confirm("Delete this task and its logs? Work in a worktree is kept on its branch."))
      return;
    await request(open.path, { method: "DELETE" });
    if (!signal.aborted) location.hash = store.link("");
  });
  const stop = h("button.danger", { onclick: onstop }, icon("stopped"), "Stop");
  const remove = h("button", { onclick: ondelete }, "Delete");
  const place = placeNames(store.tasks.values())(open.now);
  const show = () => {
    const task = open.now;
    [stop.hidden, remove.hidden] = [isFinished(task), !isFinished(task)];
    refill(status, statusPill(task.status));
    refill(facts, ...factsOf(task, place));
  };
  open.watch(show);
  every(1000, show, signal);
  const back = h(
    "a.button.quiet.back",
    { href: store.link(""), "aria-label": "All tasks" },
    icon("back"),
  );
  const title = h("h1", { title: open.now.title }, open.now.title || "Untitled");
  const controls = store.grant.read_only ? [] : [stop, remove];
  return h(
    "header",
    h("div.headline", back, title, status, ...controls),
    facts,
    actions.alert,
    tabs,
  );
}

/** @param {Summary} task @param {string} place */
function factsOf(task, place) {
  /** @param {Icon} symbol @param {string} text */
  const fact = (symbol, text, title = text) =>
    h(`span.fact.${symbol}`, { title }, icon(symbol), h("span", text));
  const { worktree, node, race, check, merged, usage, turn_usage } = task;
  const words = [
    `${task.mode} mode${task.sandboxed && task.mode !== "auto" ? ", sandboxed" : ""}`,
    task.model,
    duration(task),
    spent(usage, turn_usage),
  ];
  return [
    agentTag(task.agent),
    fact("folder", place, origin(task)),
    worktree && fact("branch", worktree.branch),
    node && fact("node", node),
    race && h("a.fact", { href: `#/races/${race}` }, icon("race"), "Race"),
    ...words.map((text) => text && h("span", text)),
    ...budgets(task),
    check && h("span.verdict", { "data-tone": check.state }, `Check ${check.state}`),
    merged &&
      fact("merge", `${isMerged(task) ? "Merged" : "Earlier work merged"} into ${merged.into}`),
  ];
}

/** @param {Summary} task */
function budgets({ budget, usage, turn_usage }) {
  const { cost, tokens } = total(usage, turn_usage);
  /** @param {number?} used @param {number} limit @param {string} name */
  const gauge = (used, limit, name) =>
    h(
      "span.fact",
      meter(`Budget of ${name}`, used ?? 0, limit),
      `${Math.floor((100 * (used ?? 0)) / limit)}% of ${name}`,
    );
  return [
    !!budget.cost_usd && gauge(cost, budget.cost_usd, dollars(budget.cost_usd)),
    !!budget.tokens && gauge(tokens, budget.tokens, `${compact(budget.tokens)} tokens`),
  ];
}
