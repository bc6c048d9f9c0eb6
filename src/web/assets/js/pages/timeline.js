/** @file Recent tasks over time: a lane for each agent, a bar for each run, a colour for each outcome. */

/** @import { Bar } from "../model/lanes.js" */
/** @import { Store } from "../store.js" */
/** @import { Summary } from "../types.js" */
import { Switcher } from "../controls.js";
import { every, h, keyed, refill, styled, throttled } from "../dom.js";
import { count, joined, span, spent, STATUS_NAMES } from "../format.js";
import { icon } from "../icons.js";
import { activeSince, groupOf, GROUPS } from "../model/filter.js";
import { layOut } from "../model/lanes.js";
import { href } from "../store.js";
import { agentTag, blank, page } from "../widgets.js";

const MINUTE = 60_000;
const NAMES = { "10m": "10 min", "1h": "Hour", "6h": "6 hours", "1d": "Day", "7d": "Week" };
/** How far back each range goes, and how far apart its marks are, in minutes. */
const RANGES = {
  "10m": [10, 2],
  "1h": [60, 10],
  "6h": [360, 60],
  "1d": [1440, 240],
  "7d": [10_080, 1440],
};

/**
 * @typedef {{ agent: string, tasks: Summary[], since: number, now: number }} Lane
 * @typedef {{ group: keyof typeof GROUPS, number: number, link: string }} Total
 */

/** @param {Store} store @param {AbortSignal} signal */
export function timelinePage(store, signal) {
  const ranges = new Switcher(
    store,
    { name: "range", label: "Range", choices: NAMES, usual: "1h" },
    signal,
  );
  const [totals, lanes, axis] = [h("ul.totals"), h("div"), h("div.axis")];
  const chart = h("div.chart", lanes, h("div.lane.scale", h("div"), axis));
  const empty = blank(
    "timeline",
    "No task ran in this time",
    h("p", "Choose a longer range, or start a task."),
  );
  const showTotals = totalList(totals, true);
  const showLanes = keyed(lanes, (/** @type {Lane} */ { agent }) => agent, lane);
  const draw = () => {
    const [length, step] = RANGES[ranges.chosen()].map((minutes) => minutes * MINUTE);
    const now = Date.now();
    const since = now - length;
    const tasks = [...store.tasks.values()].filter((task) => activeSince(task, since));
    [chart.hidden, empty.hidden] = [!tasks.length, tasks.length > 0 || !store.loaded];
    showTotals(totalsOf(tasks, since));
    const byAgent = [...Map.groupBy(tasks, ({ agent }) => agent)].sort(([a], [b]) =>
      a.localeCompare(b),
    );
    showLanes(byAgent.map(([agent, tasks]) => ({ agent, tasks, since, now })));
    refill(axis, ...marks(since, now, step));
  };
  ranges.watch(draw);
  store.watch(() => store.tasks, throttled(draw, 500), signal);
  every(2000, draw, signal);
  return page("Timeline", [ranges.element], totals, chart, empty);
}

/** @param {number} since @param {number} now @param {number} step */
function marks(since, now, step) {
  /** @type {Intl.DateTimeFormatOptions} */
  const format =
    step < 1440 * MINUTE
      ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" }
      : { weekday: "short" };
  const offset = new Date().getTimezoneOffset() * MINUTE;
  const found = [];
  for (let time = now - ((now - offset) % step); time > since; time -= step)
    found.push(
      styled(h("span", new Date(time).toLocaleString([], format)), {
        from: (time - since) / (now - since),
      }),
    );
  return found;
}

/** @param {Summary[]} tasks @param {number} since @param {string} [agent] @returns {Total[]} */
function totalsOf(tasks, since, agent) {
  const groups = Map.groupBy(tasks, groupOf);
  return /** @type {Total["group"][]} */ (Object.keys(GROUPS)).flatMap((group) => {
    const link = href("", { status: group, agent, since: new Date(since).toISOString() });
    return groups.has(group) ? [{ group, number: groups.get(group)?.length ?? 0, link }] : [];
  });
}

/** Counts, each of which is a link to the list of those tasks. @param {HTMLElement} parent @param {boolean} isLarge */
const totalList = (parent, isLarge) =>
  keyed(
    parent,
    (/** @type {Total} */ { group }) => group,
    ({ group }) => {
      const figure = h("strong");
      const anchor = isLarge
        ? h("a.card", { "data-tone": group }, figure, h("span", icon(group), GROUPS[group]))
        : h("a", { "data-tone": group }, icon(group, GROUPS[group]), figure);
      /** @param {Total} total */
      const show = ({ number, link }) => {
        anchor.href = link;
        refill(figure, number.toLocaleString("en"));
      };
      return { element: h("li", anchor), show };
    },
  );

/** @param {Lane} lane */
function lane({ agent }) {
  const [tally, note, track] = [h("ul.tally"), h("small"), h("div.track")];
  const [showTally, showBars] = [
    totalList(tally, false),
    keyed(track, (/** @type {Bar} */ { key }) => key, bar),
  ];
  /** @param {Lane} lane */
  const show = ({ tasks, since, now }) => {
    const { bars, rows, leftOut } = layOut(tasks, since, now);
    showTally(totalsOf(tasks, since, agent));
    showBars(bars);
    styled(track, { rows });
    refill(
      note,
      joined(
        spent(...tasks.map(({ usage }) => usage)),
        leftOut > 0 && `${count(leftOut, "older run")} not drawn`,
      ),
    );
  };
  return {
    element: h("section.lane", h("div.label", h("h2", agentTag(agent)), tally, note), track),
    show,
  };
}

/** @param {Bar} bar */
function bar({ task }) {
  const element = h("a", { href: `#/tasks/${task.task_id}` });
  /** @param {Bar} bar */
  const show = ({ run, from, to, row }) => {
    element.title = element.ariaLabel = joined(
      task.title,
      STATUS_NAMES[run.status],
      span((run.to ?? Date.now()) - run.from),
    );
    element.dataset.tone = run.status;
    refill(styled(element, { from, to, row }), to - from > 0.06 && task.title);
  };
  return { element, show };
}
