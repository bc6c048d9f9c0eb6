/** @file The directories that tasks work in, and their short names. Pure. */

/** @import { Summary } from "../types.js" */

/** The directory that a task was started in, rather than its worktree. @param {Summary} task */
export const origin = (task) => task.worktree?.repository ?? task.cwd;

/** @param {Summary} task */
export const isScratch = (task) => origin(task).startsWith(task.dir);

/** @param {Iterable<Summary>} tasks */
export const origins = (tasks) => [
  ...new Set([...tasks].filter((task) => !isScratch(task)).map(origin)),
];

/**
 * Makes a function that names a task's directory by the shortest end that no other shares.
 * @param {Iterable<Summary>} tasks
 * @returns {(task: Summary) => string}
 */
export function placeNames(tasks) {
  /** @param {string} path */
  const ends = (path) =>
    path.split("/").map((_, index, parts) => parts.slice(-index - 1).join("/"));
  const sharing = Map.groupBy(origins(tasks).flatMap(ends), (end) => end);
  return (task) =>
    isScratch(task)
      ? "scratch"
      : ends(origin(task)).find((end) => (sharing.get(end)?.length ?? 0) < 2) || origin(task);
}
