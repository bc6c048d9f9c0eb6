/** @file The details tab: the task's warnings, its record and its files. */

/** @import { Child } from "../dom.js" */
/** @import { Task } from "../types.js" */
/** @import { OpenTask } from "../state/open-task.js" */
import { download } from "../api.js";
import { h, refill } from "../dom.js";
import { joined, limits, moment } from "../format.js";
import { icon } from "../icons.js";
import { Actions, callout } from "../widgets.js";

const FILES = [
  "prompt.txt",
  "final.md",
  "events.jsonl",
  "stdout.jsonl",
  "stderr.log",
  "session.json",
];

/** @param {OpenTask} open */
export function detailsTab(open) {
  const [warnings, record, actions] = [h("div.stack"), h("dl.record"), new Actions()];
  /** @param {string} name @param {string} route */
  const button = (name, route) => {
    const onclick = actions.run(() =>
      download(`${open.path}/${route}`, `${open.id.slice(0, 8)}-${name}`),
    );
    return h("button", { onclick }, icon("download"), name);
  };
  const files = h(
    "div.downloads",
    button("log.txt", "stdout"),
    ...FILES.map((name) => button(name, `files/${name}`)),
  );
  open.watch((task) => {
    refill(warnings, ...task.warnings.map((warning) => callout("waiting", warning)));
    refill(
      record,
      ...Object.entries(facts(task)).flatMap(([name, value]) =>
        value ? [h("dt", name), h("dd", value)] : [],
      ),
    );
  });
  const column = h(
    "div.column",
    warnings,
    h("h2", "Downloads"),
    files,
    actions.alert,
    h("h2", "Record"),
    record,
  );
  return h("div.panel", h("div.scroller", column));
}

/** @param {Task} task @returns {Record<string, Child>} */
function facts(task) {
  /** @param {string | undefined | null} text */
  const code = (text) => text && h("code", text);
  /** @param {number?} value */
  const number = (value) => value?.toLocaleString("en");
  return {
    Id: code(task.task_id),
    Status: joined(task.status, task.reason),
    Agent: joined(
      task.agent,
      task.model,
      task.effort,
      `${task.mode} mode`,
      task.sandboxed ? "sandboxed" : null,
    ),
    "Falls back on": task.fallback.join(", "),
    Budget: limits(task.budget),
    Project: task.project,
    Node: task.node,
    "Working directory": code(task.cwd),
    Branch: code(task.worktree?.branch),
    "Base commit": code(task.worktree?.base),
    "Started by": task.owner,
    Parent: task.parent && h("a", { href: `#/tasks/${task.parent}` }, task.parent),
    Conversation: code(task.conversation),
    Created: moment(task.created_at),
    Started: task.started_at && moment(task.started_at),
    Finished: task.finished_at && moment(task.finished_at),
    Turns: number(task.turn),
    Denials: number(task.denied_count),
    "Input tokens": number(task.usage.input_tokens),
    "Output tokens": number(task.usage.output_tokens),
    Cost: task.usage.cost_usd !== null && `$${task.usage.cost_usd}`,
    Process: task.pid?.toString(),
    "Exit code": task.exit_code?.toString(),
    Files: code(task.dir),
    Metadata:
      Object.keys(task.metadata).length > 0 && h("pre", JSON.stringify(task.metadata, null, 2)),
  };
}
