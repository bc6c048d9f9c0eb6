/** @file When a task has run. Pure. */

/** @import { Status, Summary } from "../types.js" */

/** @typedef {{ from: number, to: number?, status: Status }} Run `to` is null while it lasts. */

/** Its runs in order, each with how it ended or stands. @param {Summary} task @returns {Run[]} */
export function runsOf({ started_at, finished_at, pauses = [], status }) {
  const starts = [started_at, ...pauses.map(({ to }) => to)];
  return starts.flatMap((from, index) => {
    if (!from) return [];
    const pause = pauses.at(index);
    const to = pause?.from ?? finished_at;
    // A task that goes idle and then finishes has ended as it stands now.
    const ending = pause && (pause.to || pause.status !== "idle") ? pause.status : status;
    return [{ from: Date.parse(from), to: to ? Date.parse(to) : null, status: ending }];
  });
}

/** Parsed once: sorting looks at each many times. @type {WeakMap<Summary, number>} */
const activeAt = new WeakMap();

/** When it finished, or else when it last began or ceased to run. @param {Summary} task */
export function lastActive(task) {
  const pause = task.pauses?.at(-1);
  if (!activeAt.has(task))
    activeAt.set(task, Date.parse(task.finished_at ?? pause?.to ?? pause?.from ?? task.created_at));
  return activeAt.get(task) ?? 0;
}
