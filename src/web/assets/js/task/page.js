/** @file One task: its heading and tabs, and keeping its status fresh for them. */

/** @import { Store } from "../store.js" */
/** @import { Task } from "../types.js" */
import { get, post, Refusal, request } from "../api.js";
import { every, fill, h, refill, throttled } from "../dom.js";
import { duration, isFinished, origin, place, spent, STATUS_NAMES } from "../format.js";
import { icon } from "../icons.js";
import { Actions, agentTag, blank, diffStat, loading, switcher } from "../widgets.js";
import { answerTab } from "./answer.js";
import { composer } from "./composer.js";
import { conversationTab } from "./conversation.js";
import { detailsTab } from "./details.js";
import { changesTab } from "./diff.js";
import { requestCards } from "./requests.js";

/** Enough for a terminal's whole screen. */
const TAIL_BYTES = 16 * 1024;

/** A task's latest status. Sends `change`, and `gone` once it is deleted. */
export class LiveTask extends EventTarget {
  /** @param {Task} task @param {string} protocol @param {AbortSignal} signal */
  constructor(task, protocol, signal) {
    super();
    this.now = task;
    this.protocol = protocol;
    /** Its text is a program's output, not a model's Markdown. */
    this.plain = protocol === "text" || protocol === "pty";
    this.signal = signal;
    this.path = `v1/tasks/${task.task_id}`;
  }

  /** Calls `listener` now and on each change. @param {(task: Task) => void} listener */
  watch(listener) {
    this.addEventListener("change", () => listener(this.now), { signal: this.signal });
    listener(this.now);
  }

  async fetch() {
    /** @type {Task} */
    const task = await get(`${this.path}?max_bytes=${TAIL_BYTES}`, this.signal);
    if (task.seq < this.now.seq) return;
    this.now = task;
    this.dispatchEvent(new Event("change"));
  }

  /** Any other failure is made up for when the store reconnects. */
  refresh = throttled(async () => {
    await this.fetch().catch((error) => isMissing(error) && this.dispatchEvent(new Event("gone")));
  }, 100);
}

/** @param {unknown} error */
const isMissing = (error) => error instanceof Refusal && error.status === 404;

const missing = () =>
  blank(
    "search",
    "There is no such task",
    h("p", "It has been deleted, or this token may not see it."),
    h("a.button", { href: "#/" }, "See all tasks"),
  );

/** @param {Store} store @param {string} id @param {AbortSignal} signal */
export function taskPage(store, id, signal) {
  const page = h("article.task");
  return loading(page, async () => {
    /** @type {Task} */
    let task;
    try {
      task = await get(`v1/tasks/${id}?max_bytes=${TAIL_BYTES}`, signal);
    } catch (error) {
      if (isMissing(error)) return [missing()];
      throw error;
    }
    // A task whose files are damaged must still open, so that it can be deleted.
    const protocol = await get(`v1/tasks/${id}/files/session.json`, signal).then(
      (/** @type {{ protocol: string }} */ record) => record.protocol,
      () => "text",
    );
    const present = new AbortController();
    const live = new LiveTask(task, protocol, AbortSignal.any([signal, present.signal]));
    live.addEventListener("gone", () => {
      present.abort();
      fill(page, missing());
    });
    /** @type {unknown} */
    let listed = null;
    store.watch(() => {
      if (listed === store.tasks.get(task.task_id)) return;
      listed = store.tasks.get(task.task_id);
      live.refresh();
    }, live.signal);

    const { read_only } = store.grant;
    const [tabs, body] = tabbed(live);
    const dock = h("div.dock", requestCards(live, store.grant), !read_only && composer(live));
    return [heading(live, !read_only, tabs), body, dock];
  });
}

/** @param {LiveTask} live @param {boolean} mayWrite @param {HTMLElement} tabs */
function heading(live, mayWrite, tabs) {
  const [status, facts, actions] = [
    h("span.pill", { role: "status" }),
    h("div.facts"),
    new Actions(),
  ];
  const onstop = actions.run(() => post(`${live.path}/stop`, {}).then(() => live.fetch()));
  const ondelete = actions.run(async () => {
    if (!confirm("Delete this task and its logs? Work in a worktree is kept on its branch."))
      return;
    await request(live.path, { method: "DELETE" });
    location.hash = "#/";
  });
  const stop = h("button.danger", { onclick: onstop }, icon("stopped"), "Stop");
  const remove = h("button", { onclick: ondelete }, "Delete");
  const show = () => {
    const task = live.now;
    [stop.hidden, remove.hidden] = [isFinished(task), !isFinished(task)];
    status.dataset.tone = task.status;
    refill(status, icon(task.status), STATUS_NAMES[task.status]);
    const figures = [`${task.mode} mode`, task.model, duration(task), spent(task.usage)];
    refill(
      facts,
      agentTag(task.agent),
      h("span.where", { title: origin(task) }, icon("folder"), h("span", place(task))),
      task.worktree && h("span.where", icon("branch"), h("span", task.worktree.branch)),
      task.check && h("span", `Check ${task.check.state}`),
      task.merged && h("span", `Merged into ${task.merged.into}`),
      ...figures.map((figure) => figure && h("span", figure)),
    );
  };
  live.watch(show);
  every(1000, show, live.signal);
  const back = h("a.button.quiet.back", { href: "#/", "aria-label": "All tasks" }, icon("back"));
  const title = h("h1", { title: live.now.title }, live.now.title || "Untitled");
  return h(
    "header",
    h("div.headline", back, title, status, mayWrite && stop, mayWrite && remove),
    facts,
    actions.alert,
    tabs,
  );
}

/** A tab is built when it is first shown, and then keeps its place. @param {LiveTask} live */
function tabbed(live) {
  const [stat, warnings] = [h("span"), h("span.count")];
  /** @type {Record<string, (live: LiveTask) => HTMLElement>} */
  const makers = {
    Conversation: conversationTab,
    Answer: answerTab,
    ...((live.now.worktree ?? live.now.changes) && { Changes: changesTab }),
    Details: detailsTab,
  };
  /** @type {Record<string, HTMLElement | undefined>} */
  const badges = { Changes: stat, Details: warnings };
  /** @type {Record<string, HTMLElement | undefined>} */
  const panels = {};
  const body = h("div.panels");
  /** @param {string} name */
  const show = (name) => {
    const panel = (panels[name] ??= body.appendChild(makers[name](live)));
    for (const other of body.children) other.toggleAttribute("inert", other !== panel);
    panel.dispatchEvent(new Event("shown"));
  };
  live.watch((task) => {
    const changes = isFinished(task) && task.changes;
    refill(stat, changes && changes.files_changed > 0 && diffStat(changes));
    refill(warnings, task.warnings.length > 0 && icon("waiting", "Has warnings"));
  });
  show("Conversation");
  const tabs = switcher(
    "View",
    Object.fromEntries(Object.keys(makers).map((name) => [name, [name, badges[name]]])),
    "Conversation",
    show,
  );
  tabs.className = "tabs";
  return [tabs, body];
}
