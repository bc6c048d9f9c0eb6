/** @file Numbers, times and statuses, in words. */

/** @import { Budget, Problem, Status, Summary, Usage } from "./types.js" */
import { runsOf } from "./model/runs.js";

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

/** Whether it has been merged since it last finished. @param {Summary} task */
export const isMerged = ({ merged, finished_at, updated_at }) =>
  !!merged && !!finished_at && Date.parse(updated_at) > Date.parse(finished_at);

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

/** @param {string | number} time */
export const age = (time) => span(Date.now() - new Date(time).getTime(), 1);

/** @param {string | number} time */
export const moment = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** How long it has run, without its pauses. @param {Summary} task */
export function duration(task) {
  const lengths = runsOf(task).map(({ from, to }) => (to ?? Date.now()) - from);
  return lengths.length > 0 && span(lengths.reduce((sum, length) => sum + length));
}

/** @param {number} number */
export const compact = (number) => COMPACT.format(number);

/** @param {number} usd */
export const dollars = (usd) =>
  `$${usd.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: usd < 0.01 ? 4 : 2 })}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 3);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["bytes", "KiB", "MiB", "GiB"][power]}`;
}

/** Empty if the CLI reported nothing. @param {...Usage} parts */
export function spent(...parts) {
  const { tokens, cost } = total(...parts);
  const about = parts.some((part) => part.cost_estimated) ? "about " : "";
  return joined(
    tokens !== null && `${compact(tokens)} tokens`,
    cost !== null && about + dollars(cost),
  );
}

/** Null stands for a figure that no part has. @param {...Usage} parts */
export function total(...parts) {
  /** @param {(number | null)[]} figures */
  const sum = (figures) => figures.reduce((sum, it) => (it == null ? sum : (sum ?? 0) + it), null);
  return {
    tokens: sum(parts.flatMap((part) => [part.input_tokens, part.output_tokens])),
    cost: sum(parts.map((part) => part.cost_usd)),
  };
}

/** @param {Budget} budget */
export const limits = ({ cost_usd, tokens, memory }) =>
  joined(
    !!cost_usd && dollars(cost_usd),
    !!tokens && `${compact(tokens)} tokens`,
    !!memory && `${size(memory)} of memory`,
  );

/** Whether its node is away, so that it may have moved on unseen. @param {Summary} task */
export const isStale = (task) => !!task.last_seen && !isFinished(task);

/** What it is doing, or why it is not. @param {Summary} task */
export function doing(task) {
  const { last_seen, node, queued_reason, activity, error } = task;
  if (last_seen && isStale(task)) return `${node} has been away for ${age(last_seen)}`;
  return queued_reason ? `Queued: ${queued_reason}` : (activity ?? (error && headline(error)));
}

/** @param {...(string | false | null | undefined)} parts */
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

/** The API's sentences begin in lower case. @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** An error without the output that follows it. @param {Problem} error */
export const headline = ({ message }) => capital(message.split("\n")[0].replace(/:$/, ""));
