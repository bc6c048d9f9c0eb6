/** @file Recent tasks over time: a lane for each agent, a bar for each task, a colour for each outcome. */

/** @import { Store } from "../store.js" */
/** @import { Status, Summary } from "../types.js" */
import { every, fill, h, throttled } from "../dom.js";
import { count, duration, joined, spent, STATUS_NAMES } from "../format.js";
import { icon } from "../icons.js";
import { agentTag, blank, switcher } from "../widgets.js";

const MINUTE = 60_000;
/** How far back each range goes, and how far apart its marks are, in minutes. */
const RANGES = {
  "10 min": [10, 2],
  Hour: [60, 10],
  "6 hours": [360, 60],
  Day: [1440, 240],
  Week: [10_080, 1440],
};
const BARS_PER_LANE = 200;
const ROWS_PER_LANE = 8;
/** The share of the width that even the shortest task takes. */
const NARROWEST = 0.008;

/** @typedef {keyof typeof RANGES} Range */
/** @typedef {{ task: Summary, from: number, to: number }} Bar As shares of the width. */

/** @param {Store} store @param {AbortSignal} signal */
export function timelinePage(store, signal) {
  /** @type {Range} */
  let range = "Hour";
  const body = h("div.stack");
  const draw = () => store.loaded && fill(body, ...chart([...store.tasks.values()], range));
  // A bar that is being pointed at, or has the focus, stays.
  const redraw = throttled(() => body.querySelector("a:hover, a:focus") ?? draw(), 500);
  const choices = /** @type {Record<Range, string[]>} */ (
    Object.fromEntries(Object.keys(RANGES).map((name) => [name, [name]]))
  );
  const ranges = switcher("Range", choices, range, (chosen) => {
    range = chosen;
    draw();
  });
  store.watch(redraw, signal);
  every(5000, redraw, signal);
  return h("div.scroller", h("div.page", h("header", h("h1", "Timeline"), ranges), body));
}

/** @param {Summary[]} tasks @param {Range} range */
function chart(tasks, range) {
  const [length, step] = RANGES[range].map((minutes) => minutes * MINUTE);
  const now = Date.now();
  /** @param {number} time */
  const share = (time) => 1 - (now - time) / length;
  const bars = tasks
    .map((task) => ({
      task,
      from: share(Date.parse(task.started_at ?? task.created_at)),
      to: task.finished_at ? share(Date.parse(task.finished_at)) : 1,
    }))
    .filter(({ to }) => to > 0)
    .sort((a, b) => a.from - b.from);
  if (!bars.length)
    return [
      blank(
        "timeline",
        "No task ran in this time",
        h("p", "Choose a longer range, or start a task."),
      ),
    ];

  const marks = [];
  const offset = new Date().getTimezoneOffset() * MINUTE;
  for (let time = now - ((now - offset) % step); time > now - length; time -= step) {
    const label = new Date(time).toLocaleString(
      [],
      range === "Week"
        ? { weekday: "short" }
        : { hour: "2-digit", minute: "2-digit", hourCycle: "h23" },
    );
    marks.push(placed(h("span", label), { from: share(time) }));
  }
  const lanes = [...Map.groupBy(bars, ({ task }) => task.agent)].sort(([a], [b]) =>
    a.localeCompare(b),
  );
  const totals = outcomes(bars).map(([status, number]) =>
    h(
      "li.card",
      { "data-tone": status },
      h("strong", number.toLocaleString("en")),
      h("span", icon(status), STATUS_NAMES[status]),
    ),
  );
  return [
    h("ul.totals", null, ...totals),
    h(
      "div.chart",
      null,
      ...lanes.map(([agent, bars]) => lane(agent, bars)),
      h("div.lane", h("div"), h("div.axis", null, ...marks)),
    ),
  ];
}

/** @param {string} agent @param {Bar[]} bars */
function lane(agent, bars) {
  /** Where the last bar of each row ends. @type {number[]} */
  const ends = [];
  const links = bars.slice(-BARS_PER_LANE).map(({ task, ...bar }) => {
    const from = Math.min(Math.max(bar.from, 0), 1 - NARROWEST);
    const to = Math.min(Math.max(bar.to, from + NARROWEST), 1);
    const free = ends.findIndex((end) => end < from);
    const row =
      free >= 0
        ? free
        : ends.length < ROWS_PER_LANE
          ? ends.length
          : ends.indexOf(Math.min(...ends));
    ends[row] = to;
    const label = joined(task.title, STATUS_NAMES[task.status], duration(task));
    const link = h(
      "a",
      {
        href: `#/tasks/${task.task_id}`,
        "data-tone": task.status,
        title: label,
        "aria-label": label,
      },
      to - from > 0.06 && task.title,
    );
    return placed(link, { from, to, row });
  });
  /** @param {keyof Summary["usage"]} figure */
  const sum = (figure) =>
    bars.reduce(
      (sum, { task }) => (task.usage[figure] === null ? sum : (sum ?? 0) + task.usage[figure]),
      /** @type {number?} */ (null),
    );
  const usage = spent({
    input_tokens: sum("input_tokens"),
    output_tokens: sum("output_tokens"),
    cost_usd: sum("cost_usd"),
  });
  const tally = outcomes(bars).map(([status, number]) =>
    h("span", { "data-tone": status }, icon(status, STATUS_NAMES[status]), `${number}`),
  );
  const cut =
    bars.length > BARS_PER_LANE && h("small", `The last ${count(BARS_PER_LANE, "task")} are drawn`);
  const label = h(
    "div.label",
    h("h2", agentTag(agent)),
    h("div.tally", null, ...tally),
    usage && h("small", usage),
    cut,
  );
  return h("section.lane", label, placed(h("div.track", null, ...links), { rows: ends.length }));
}

/** @param {Bar[]} bars */
function outcomes(bars) {
  const groups = Map.groupBy(bars, ({ task }) => task.status);
  const statuses = /** @type {Status[]} */ (Object.keys(STATUS_NAMES)).filter((status) =>
    groups.has(status),
  );
  return statuses.map((status) => /** @type {const} */ ([status, groups.get(status)?.length ?? 0]));
}

/** Hands numbers to the style sheet. @param {HTMLElement} element @param {Record<string, number>} values */
function placed(element, values) {
  for (const [name, value] of Object.entries(values))
    element.style.setProperty(`--${name}`, String(value));
  return element;
}
