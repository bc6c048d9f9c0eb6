/** @file Where each run of an agent's tasks goes on the timeline. Pure. */

/** @import { Summary } from "../types.js" */
/** @import { Run } from "./runs.js" */
import { runsOf } from "./runs.js";

/** How many failures are drawn, and how many other runs that have ended. */
const MOST_BARS = 200;
const MOST_ROWS = 6;
/** The share of the width that even the shortest run takes. */
const NARROWEST = 0.008;

/** @typedef {{ key: string, task: Summary, run: Run, from: number, to: number, row: number }} Bar `from` and `to` are shares of the width. */

/**
 * Live runs come first, each in a row of its own. Failures come next, in rows that nothing else
 * may cover. So neither is lost among many short runs.
 * @param {Summary[]} tasks
 * @param {number} since
 * @param {number} now
 */
export function layOut(tasks, since, now) {
  /** @param {number} time */
  const share = (time) => Math.max(0, (time - since) / (now - since));
  /** @type {Bar[]} */
  const all = tasks.flatMap((task) => {
    const { task_id, created_at, finished_at, status } = task;
    const unstarted = {
      from: Date.parse(created_at),
      to: finished_at ? Date.parse(finished_at) : null,
      status,
    };
    return (task.started_at ? runsOf(task) : [unstarted]).flatMap((run, index) => {
      if ((run.to ?? now) <= since) return [];
      const from = Math.min(share(run.from), 1 - NARROWEST);
      const to = Math.min(Math.max(share(run.to ?? now), from + NARROWEST), 1);
      return [{ key: `${task_id} ${index}`, task, run, from, to, row: 0 }];
    });
  });
  const live = all.filter(({ run }) => run.to === null && run.status !== "queued");
  const failed = all.filter(({ run }) => run.status === "error");
  const other = all.filter((bar) => bar.run.status !== "error" && !live.includes(bar));
  const bands = [live, newest(failed), newest(other)];
  let rows = 0;
  for (const band of bands) rows += pack(band, rows, band === live ? Infinity : MOST_ROWS);
  const bars = bands.flat();
  return { bars, rows, leftOut: all.length - bars.length };
}

/** @param {Bar[]} bars */
const newest = (bars) =>
  bars.sort((a, b) => a.to - b.to || a.run.from - b.run.from).slice(-MOST_BARS);

/** Gives each bar a row from `first` on, and returns how many it has used. @param {Bar[]} bars @param {number} first @param {number} most */
function pack(bars, first, most) {
  /** Where the last bar of each row ends. @type {number[]} */
  const ends = [];
  for (const bar of bars.sort((a, b) => a.run.from - b.run.from)) {
    let row = ends.findIndex((end) => end < bar.from);
    if (row < 0) row = ends.length < most ? ends.length : ends.indexOf(Math.min(...ends));
    ends[row] = Math.max(ends[row] ?? 0, bar.to);
    bar.row = first + row;
  }
  return ends.length;
}
