/** @file Numbers, times and statuses, in words. */

/** @import { Status, Summary, Usage } from "./types.js" */

/** @type {Record<Status, string>} */
export const STATUS_NAMES = {
  waiting: "Needs an answer",
  running: "Running",
  queued: "Queued",
  idle: "Idle",
  success: "Done",
  error: "Failed",
  stopped: "Stopped",
};

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {{ status: Status }} task */
export const isFinished = ({ status }) => ["success", "error", "stopped"].includes(status);

/** The directory that a task was started in, rather than its worktree. @param {Summary} task */
export const origin = (task) => task.worktree?.repository ?? task.cwd;

/** @param {Summary} task */
export const isScratch = (task) => origin(task).startsWith(task.dir);

/** That directory's own name. @param {Summary} task */
export const place = (task) =>
  isScratch(task) ? "scratch" : origin(task).split("/").at(-1) || "/";

/** @param {number} number @param {string} noun */
export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** Like "3m 20s", or with one unit, "3m". @param {number} ms */
export function span(ms, units = 2) {
  const s = Math.max(0, Math.floor(ms / 1000));
  const parts = [
    `${Math.floor(s / 86400)}d`,
    `${Math.floor(s / 3600) % 24}h`,
    `${Math.floor(s / 60) % 60}m`,
    `${s % 60}s`,
  ];
  const first = parts.findIndex((part) => !part.startsWith("0"));
  return first < 0 ? "<1s" : parts.slice(first, first + units).join(" ");
}

/** @param {string} time */
export const age = (time) => span(Date.now() - Date.parse(time), 1);

/** @param {string | number} time */
export const moment = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** From its start to its end, or to now. @param {Summary} task */
export function duration({ started_at, finished_at }) {
  return (
    started_at &&
    span((finished_at ? Date.parse(finished_at) : Date.now()) - Date.parse(started_at))
  );
}

/** Empty if the CLI reported nothing. @param {Usage} usage */
export function spent({ input_tokens, output_tokens, cost_usd }) {
  const tokens =
    (input_tokens ?? output_tokens) !== null &&
    `${COMPACT.format((input_tokens ?? 0) + (output_tokens ?? 0))} tokens`;
  return joined(
    tokens,
    cost_usd !== null && `$${cost_usd.toFixed(cost_usd > 0 && cost_usd < 0.01 ? 4 : 2)}`,
  );
}

/** @param {...(string | false | null | undefined)} parts */
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

/** The API's sentences begin in lower case. @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
