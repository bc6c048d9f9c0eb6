/** @file One task: its tabs, and what stands in for it while it cannot be shown. */

/** @import { Child } from "../dom.js" */
/** @import { Store } from "../store.js" */
/** @import { Summary } from "../types.js" */
import { isRefusal } from "../api.js";
import { Switcher } from "../controls.js";
import { every, h, refill } from "../dom.js";
import { count, isFinished, isMerged, joined, moment, STATUS_NAMES } from "../format.js";
import { icon } from "../icons.js";
import { changesTab } from "../review/changes.js";
import { OpenTask } from "../state/open-task.js";
import { blank, diffStat, loading } from "../widgets.js";
import { answerTab } from "./answer.js";
import { artifactsTab } from "./artifacts.js";
import { Composer } from "./composer.js";
import { conversationTab } from "./conversation.js";
import { detailsTab } from "./details.js";
import { heading } from "./heading.js";
import { requestCards } from "./requests.js";

const RETRY_MS = 3000;

const TABS = {
  conversation: conversationTab,
  answer: answerTab,
  changes: changesTab,
  artifacts: artifactsTab,
  details: detailsTab,
};

/** @param {Store} store @param {AbortSignal} signal */
export function taskPage(store, signal) {
  const [page, { id }] = [h("article.task"), store.route];
  const listed = () => [...store.tasks.values()].find((task) => task.task_id.startsWith(id));
  let attempt = new AbortController();
  const load = () =>
    loading(page, async () => {
      attempt.abort();
      attempt = new AbortController();
      const lifetime = AbortSignal.any([signal, attempt.signal]);
      try {
        return parts(await OpenTask.load(store, encodeURIComponent(id), load, lifetime));
      } catch (error) {
        if (isRefusal(error, "not_found")) return [missing(store)];
        if (!isRefusal(error, "node_offline")) throw error;
        every(RETRY_MS, load, lifetime);
        return [away(store, listed())];
      }
    });
  return load();
}

/** @param {Store} store */
const toList = (store) => h("a.button", { href: store.link("") }, "See all tasks");

/** @param {Store} store */
const missing = (store) =>
  blank(
    "search",
    "There is no such task",
    h("p", "It has been deleted, or this token may not see it."),
    toList(store),
  );

/** @param {Store} store @param {Summary} [task] */
const away = (store, task) =>
  blank(
    "node",
    `${task?.node ?? "Its node"} is away`,
    task?.last_seen &&
      h(
        "p",
        `Last seen ${moment(task.last_seen)}: ${joined(task.title, STATUS_NAMES[task.status])}`,
      ),
    h("p", "The task opens here by itself when its node is back."),
    toList(store),
  );

/** @param {OpenTask} open */
function parts(open) {
  const [tabs, panels] = tabbed(open);
  const composer = open.store.grant.read_only ? null : new Composer(open);
  const dock = h("div.dock", nextStep(open), requestCards(open, composer), composer?.element);
  return [heading(open, tabs), panels, dock];
}

/** Leads from a finished conversation to its changes. @param {OpenTask} open */
function nextStep(open) {
  const onclick = () => open.store.setQuery({ tab: "changes" });
  const element = h("button.next", { onclick });
  open.watch((task) => {
    const { changes, status, worktree } = task;
    const isReady = (isFinished(task) || status === "idle") && !isMerged(task);
    element.hidden = !(isReady && changes?.files_changed);
    if (!changes) return;
    const what = `Review ${count(changes.files_changed, "file")}${worktree ? " and merge" : ""}`;
    refill(element, icon("merge"), what, diffStat(changes));
  });
  return element;
}

/** A tab is built when it is first shown, and then keeps its place. @param {OpenTask} open */
function tabbed(open) {
  const [stat, files, warnings] = [h("span"), h("span.count"), h("span.warned")];
  /** @type {Record<keyof typeof TABS, Child[]>} */
  const choices = {
    conversation: ["Conversation"],
    answer: ["Answer"],
    changes: ["Changes", stat],
    artifacts: ["Artifacts", files],
    details: ["Details", warnings],
  };
  const tabs = new Switcher(
    open.store,
    { name: "tab", label: "View", choices, usual: "conversation" },
    open.signal,
  );
  tabs.element.className = "tabs";
  open.watch((task) => {
    const changes = isFinished(task) && task.changes;
    refill(stat, changes && changes.files_changed > 0 && diffStat(changes));
    refill(files, `${task.artifacts.length}`);
    refill(warnings, task.warnings.length > 0 && icon("waiting", "Has warnings"));
    stat.parentElement?.toggleAttribute("hidden", !(task.worktree ?? task.changes));
    files.parentElement?.toggleAttribute("hidden", !task.artifacts.length);
  });

  /** @type {Record<string, HTMLElement | undefined>} */
  const built = {};
  const panels = h("div.panels");
  tabs.watch((name) => {
    const panel = (built[name] ??= panels.appendChild(TABS[name](open)));
    panels.dataset.tab = name;
    for (const other of panels.children) other.toggleAttribute("inert", other !== panel);
    panel.dispatchEvent(new Event("shown"));
  });
  return [tabs.element, panels];
}
