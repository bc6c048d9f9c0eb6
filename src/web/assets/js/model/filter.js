/** @file Which tasks the list shows, and in what order. Pure. */

/** @import { Status, Summary } from "../types.js" */
import { isScratch, origin } from "./places.js";
import { lastActive } from "./runs.js";

/** The list's filters by status. Each key is also a status, whose colour it has. */
export const GROUPS = {
  waiting: "Waiting",
  running: "Active",
  success: "Done",
  error: "Failed",
  stopped: "Stopped",
};

/** @param {Summary} task @returns {keyof typeof GROUPS} */
export const groupOf = ({ status }) =>
  status === "queued" || status === "idle" ? "running" : status;

/** @type {Record<Status, number>} */
const RANKS = { waiting: 0, running: 1, queued: 1, idle: 1, success: 2, error: 2, stopped: 2 };

/** Those that need an answer, then the active ones, then the rest. @param {Summary} a @param {Summary} b */
export const byUrgency = (a, b) =>
  RANKS[a.status] - RANKS[b.status] || lastActive(b) - lastActive(a);

/** Whether it is unfinished, or finished after that time. @param {Summary} task @param {number} time */
export const activeSince = (task, time) => !task.finished_at || !(lastActive(task) <= time);

/**
 * @param {{ q?: string, agent?: string, since?: string }} filters
 * @returns {(task: Summary) => boolean}
 */
export function matcher({ q = "", agent, since = "" }) {
  // The page does not know the daemon's home directory, so `~/srv` stands for any `/srv`.
  const words = q
    .toLowerCase()
    .split(/\s+/)
    .filter(Boolean)
    .map((word) => word.replace(/^~\//, "/"));
  const time = Date.parse(since);
  return (task) => {
    if ((agent && task.agent !== agent) || !activeSince(task, time)) return false;
    if (!words.length) return true;
    const place = isScratch(task) ? "scratch" : `${origin(task)}/`;
    const text = [task.title, task.agent, place, task.project, task.node, task.conversation]
      .join(" ")
      .toLowerCase();
    return words.every((word) => text.includes(word) || task.task_id.startsWith(word));
  };
}
