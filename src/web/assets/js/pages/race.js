/** @file One race: a column for each entry, so that figures, answers and patches stand side by side. */

/** @import { Child } from "../dom.js" */
/** @import { Store } from "../store.js" */
/** @import { FileChange, Race, Task } from "../types.js" */
import { get, post } from "../api.js";
import { poll } from "../controls.js";
import { h, keyed, refill, styled } from "../dom.js";
import {
  compact,
  count,
  doing,
  dollars,
  duration,
  isFinished,
  isMerged,
  total,
} from "../format.js";
import { icon } from "../icons.js";
import { Markdown } from "../markdown.js";
import { filePatch, fileSummary, LINES_AT_ONCE } from "../review/file.js";
import { partialMark } from "../task/answer.js";
import { Actions, agentTag, codeBox, diffStat, fold, loading, statusPill } from "../widgets.js";
import { raceStatus, raceTitle } from "./races.js";

const PICKS = {
  first: "The first entry that passes the check wins, and the others are stopped.",
  smallest: "Once all have finished, the smallest change that passes the check wins.",
};
const MOST_FILES = 50;
const OPEN_AT_FIRST = 3;

/** @typedef {Race["entries"][number]} Entry */

/** @param {Store} store @param {AbortSignal} signal */
export function racePage(store, signal) {
  const path = `v1/races/${encodeURIComponent(store.route.id)}`;
  const [title, state, lead, actions] = [
    h("h1", "Race"),
    h("span.status"),
    h("p.lead"),
    new Actions(),
  ];
  const onclick = actions.run(() => post(`${path}/stop`, {}).then(refresh));
  const stop = h("button.danger", { hidden: true, onclick }, icon("stopped"), "Stop");
  const [figures, work] = [h("div.lineup.figures"), h("div.lineup.work")];
  /** @type {string?} */
  let winner = null;
  const rows = [
    keyed(
      figures,
      (/** @type {Entry} */ it) => it.task_id,
      () => {
        const element = h("section.card.entry-card");
        /** @param {Entry} entry */
        const show = (entry) => refill(element, ...standing(entry, entry.task_id === winner));
        return { element, show };
      },
    ),
    keyed(
      work,
      (/** @type {Entry} */ it) => `${it.task_id} ${it.final_turn} ${it.finished_at}`,
      (entry) => ({
        element: loading(h("section.stack", { "aria-label": `Work of ${entry.agent}` }), () =>
          workOf(entry, signal),
        ),
      }),
    ),
  ];
  /** @param {Race} race */
  const show = (race) => {
    winner = race.winner;
    refill(title, raceTitle(race));
    refill(state, raceStatus(race));
    refill(lead, PICKS[race.pick]);
    stop.hidden = isFinished(race) || store.grant.read_only;
    // A phone has room for only two.
    const entries = race.entries.toSorted(
      (a, b) => Number(b.task_id === winner) - Number(a.task_id === winner),
    );
    for (const row of rows) row(entries);
    for (const lineup of [figures, work]) styled(lineup, { entries: race.entries.length });
  };
  const { status, refresh } = poll(path, 2000, show, signal);
  store.watch(() => store.tasks, refresh, signal);
  /** @param {string} label @param {HTMLElement} lineup */
  const sideways = (label, lineup) =>
    h("div.sideways", { tabindex: 0, role: "region", "aria-label": label }, lineup);
  const header = h("header", title, state, stop);
  const body = [
    sideways("Entries", figures),
    h("h2", "Answers and changes"),
    sideways("Answers and changes", work),
  ];
  return h("div.scroller", h("div.page.race", header, lead, status, actions.alert, ...body));
}

/** @param {Entry} entry @param {boolean} isWinner */
function standing(entry, isWinner) {
  const { task_id, agent, status, check, usage, turn_usage } = entry;
  const { tokens, cost } = total(usage, turn_usage);
  const diff = entry.diff ?? entry.changes;
  /** @type {Record<string, Child>} */
  const figures = {
    Check: check && h("span.verdict", { "data-tone": check.state }, check.state),
    Changes: diff && h("span", `${count(diff.files_changed, "file")} `, diffStat(diff)),
    Time: duration(entry),
    Tokens: tokens !== null && compact(tokens),
    Cost: cost !== null && dollars(cost),
  };
  const href = `#/tasks/${task_id}`;
  return [
    h(
      "div.tags",
      h("h2", agentTag(agent)),
      isWinner ? statusPill("success", "Winner") : statusPill(status),
    ),
    h(
      "dl",
      null,
      ...Object.entries(figures).flatMap(([name, value]) => [h("dt", name), h("dd", value || "–")]),
    ),
    h("p.outlook", isMerged(entry) ? "Merged" : doing(entry)),
    isWinner
      ? h("a.button.primary", { href: `${href}?tab=changes` }, "Review and merge")
      : h("a.button", { href }, status === "waiting" ? "Answer" : "Open"),
  ];
}

/** @param {Entry} entry @param {AbortSignal} signal */
async function workOf({ task_id, agent, final_turn, finished_at }, signal) {
  const title = h("h3", agentTag(agent));
  if (!final_turn && !finished_at)
    return [title, h("small", "Its work appears here when its turn ends.")];
  const path = `v1/tasks/${task_id}`;
  /** @type {[Task, { files: FileChange[] }, { protocol: string }]} */
  const [{ final, truncated, seq }, { files }, { protocol }] = await Promise.all([
    get(`${path}?max_bytes=4096`, signal),
    get(`${path}/changes`, signal),
    get(`${path}/files/session.json`, signal),
  ]);
  const answer = final?.trim()
    ? protocol === "text"
      ? codeBox(final)
      : new Markdown(final).element
    : h("small", "No answer.");
  const patches = files.slice(0, MOST_FILES).map((file, index) => {
    const isSmall =
      index < OPEN_AT_FIRST && file.insertions + file.deletions < LINES_AT_ONCE / OPEN_AT_FIRST;
    return fold(
      "file",
      fileSummary(file),
      () => [loading(h("div"), () => filePatch(path, file, null, signal))],
      isSmall,
    );
  });
  const rest = files.length - MOST_FILES;
  return [
    title,
    h("div.said", { tabindex: 0 }, answer),
    truncated.includes("final") &&
      h("a", { href: `#/tasks/${task_id}?tab=answer` }, "This is only part. Read the whole answer"),
    !!final?.trim() && (await partialMark(path, seq, signal)),
    ...patches,
    !files.length && h("small", "No changes."),
    rest > 0 && h("a", { href: `#/tasks/${task_id}?tab=changes` }, `${count(rest, "more file")}`),
  ];
}
