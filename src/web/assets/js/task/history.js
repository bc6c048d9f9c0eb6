/** @file Reading a task's events from the end, a bounded amount at a time, however long the log. */

/** @import { TaskEvent } from "../types.js" */
import { get } from "../api.js";

/** The weight of what is laid out in one go. */
export const PORTION = 400_000;
const PAGE = 1000;

/**
 * Roughly what events cost to show, in characters. A tool's output is folded, so it is cheap.
 * @param {TaskEvent[]} events
 */
export function weigh(events) {
  return events.reduce((sum, event) => {
    if ("text" in event) return sum + 20 + event.text.length + 30 * event.text.split("\n").length;
    return sum + 400 + ("output" in event ? event.output.length / 8 : 0);
  }, 0);
}

/**
 * @param {string} path The task's.
 * @param {Record<string, string | number>} query
 * @param {AbortSignal} signal
 */
export async function readPage(path, query, signal) {
  const search = new URLSearchParams(
    Object.entries(query).map(([name, value]) => [name, String(value)]),
  );
  /** @type {{ events: TaskEvent[] }} */
  const page = await get(`${path}/events?${search}`, signal);
  return page.events;
}

/**
 * About one portion of events, ending with number `last`.
 * @param {string} path
 * @param {number} last
 * @param {AbortSignal} signal
 */
export async function readBack(path, last, signal) {
  /** @type {TaskEvent[]} */
  const found = [];
  let [size, weight] = [PAGE, 0];
  while (last > 0 && weight < PORTION) {
    const after = Math.max(0, last - size);
    const events = await readPage(path, { after, limit: last - after }, signal);
    if (!events.length) break;
    if (events.length < last - after) {
      // The page was full before it reached `last`: these events are large, so ask for fewer.
      size = Math.max(events.length, Math.floor((last - after) / 8));
      continue;
    }
    for (const event of events.reverse()) {
      if (weight >= PORTION) break;
      weight += weigh([event]);
      found.push(event);
    }
    [last, size] = [after, Math.min(size * 2, PAGE)];
  }
  return found.reverse();
}
