/** @file What has been spent, from the ledger: by day, and by agent, project, model and token. */

/** @import { Store } from "../store.js" */
/** @import { Sum, UsageReport } from "../types.js" */
import { get } from "../api.js";
import { Switcher } from "../controls.js";
import { every, h, styled } from "../dom.js";
import { compact, count, dollars } from "../format.js";
import { blank, callout, loading, page } from "../widgets.js";

const DAY = 86_400_000;
const MOST_ROWS = 12;
const RANGES = { 7: "7 days", 30: "30 days", 90: "90 days" };
const GROUPINGS = {
  agent: "By agent",
  project: "By project",
  model: "By model",
  owner: "By token",
};

/** @typedef {{ of: (sum: Sum) => number, text: (value: number) => string }} Measure */

/** @type {Record<"cost" | "tokens" | "turns", Measure>} */
const MEASURES = {
  cost: { of: (sum) => sum.cost_usd, text: dollars },
  tokens: { of: (sum) => sum.input_tokens + sum.output_tokens, text: compact },
  turns: { of: (sum) => sum.turns, text: compact },
};

/** @param {Store} store @param {AbortSignal} signal */
export function usagePage(store, signal) {
  const days = new Switcher(
    store,
    {
      name: "days",
      label: "Range",
      choices: /** @type {Record<string, string>} */ (RANGES),
      usual: "30",
    },
    signal,
  );
  const choices = { cost: "Cost", tokens: "Tokens", turns: "Turns" };
  const measure = new Switcher(
    store,
    { name: "measure", label: "Measure", choices, usual: "cost" },
    signal,
  );
  const body = h("div.stack");
  const load = () =>
    loading(body, () => charts(Number(days.chosen()), MEASURES[measure.chosen()], signal));
  store.watch(() => `${days.chosen()} ${measure.chosen()}`, load, signal);
  every(60_000, () => document.hidden || load(), signal);
  return page("Usage", [measure.element, days.element], body);
}

/** @param {number} length In days. @param {Measure} measure @param {AbortSignal} signal */
async function charts(length, measure, signal) {
  const days = Array.from({ length }, (_, index) =>
    new Date(Date.now() - (length - 1 - index) * DAY).toISOString().slice(0, 10),
  );
  /** @type {UsageReport[]} */
  const [daily, ...grouped] = await Promise.all(
    ["day", ...Object.keys(GROUPINGS)].map((by) =>
      get(`v1/usage?since=${days[0]}&by=${by}`, signal),
    ),
  );
  const { total, nodes_away = [] } = daily;
  const away =
    nodes_away.length > 0 &&
    callout(
      "waiting",
      `These sums lack what was spent on nodes that are away: ${nodes_away.join(", ")}.`,
    );
  if (!daily.rows.length)
    return [
      away,
      blank(
        "usage",
        "Nothing was spent in this time",
        h("p", "Each turn of an agent is counted when it ends."),
      ),
    ];
  const figures = {
    [total.cost_estimated ? "Cost, partly estimated" : "Cost"]: dollars(total.cost_usd),
    "Input tokens": compact(total.input_tokens),
    "Output tokens": compact(total.output_tokens),
    Turns: compact(total.turns),
  };
  return [
    away,
    h(
      "ul.totals",
      null,
      ...Object.entries(figures).map(([name, value]) =>
        h("li", h("div.card", h("strong", value), h("span", name))),
      ),
    ),
    total.unpriced_turns > 0 &&
      callout(
        "info",
        `The cost of ${count(total.unpriced_turns, "turn")} is not known, and is left out.`,
        "Give their models a price under `[prices]` in the config.",
      ),
    columns(days, daily, measure),
    h(
      "div.breakdowns",
      null,
      ...Object.values(GROUPINGS).map((title, index) => bars(title, grouped[index], measure)),
    ),
  ];
}

/** @param {string[]} days @param {UsageReport} report @param {Measure} measure */
function columns(days, { rows }, { of, text }) {
  const values = new Map(rows.map((row) => [row.key, of(row)]));
  const top = roundUp(Math.max(...values.values()));
  /** @param {string} day */
  const name = (day) =>
    new Date(day).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });
  const items = days.map((day, index) => {
    const value = values.get(day) ?? 0;
    const label = h("span", `${name(day)}: ${text(value)}`);
    return styled(h("li", { tabindex: value ? 0 : null }, label), {
      share: value / top,
      along: index / (days.length - 1),
    });
  });
  /** @param {string} kind @param {string[]} labels */
  const scale = (kind, labels) =>
    h(`div.${kind}`, { "aria-hidden": "true" }, ...labels.map((label) => h("span", label)));
  return h(
    "section.card.daily",
    h("h2", "By day ", h("small", "UTC")),
    scale("heights", [top, top / 2, 0].map(text)),
    h("ol", { "aria-label": "By day" }, ...items),
    scale(
      "dates",
      [0, Math.floor(days.length / 2), days.length - 1].map((index) => name(days[index])),
    ),
  );
}

/** Up to a figure whose half is round too. @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return 2 * unit * Math.ceil((value || 1) / unit / 2);
}

/** @param {string} title @param {UsageReport} report @param {Measure} measure */
function bars(title, { rows }, { of, text }) {
  const ranked = rows
    .map((row) => ({ name: row.key ?? "(none)", value: of(row) }))
    .sort((a, b) => b.value - a.value);
  const rest = ranked.splice(MOST_ROWS);
  if (rest.length)
    ranked.push({
      name: count(rest.length, "other"),
      value: rest.reduce((sum, it) => sum + it.value, 0),
    });
  const top = Math.max(...ranked.map(({ value }) => value)) || 1;
  const items = ranked.map(({ name, value }) =>
    styled(h("li", h("span", name), h("strong", text(value))), { share: value / top }),
  );
  return h("section.card.breakdown", h("h2", title), h("ol", { "aria-label": title }, ...items));
}
