/** @file The task list: its order, its filters, and what it says when it is empty. */

/** @import { Store } from "./store.js" */
/** @import { Status, Summary } from "./types.js" */
import { every, h, refill } from "./dom.js";
import { count, origin } from "./format.js";
import { icon } from "./icons.js";
import { Rows } from "./rows.js";
import { blank, callout, sentence, switcher } from "./widgets.js";

/** @type {Record<string, Status[]>} */
const GROUPS = {
  All: ["waiting", "running", "queued", "idle", "success", "error", "stopped"],
  Waiting: ["waiting"],
  Active: ["running", "queued", "idle"],
  Done: ["success"],
  Failed: ["error"],
  Stopped: ["stopped"],
};

/** @type {Record<Status, number>} */
const RANKS = { waiting: 0, running: 1, queued: 1, idle: 1, success: 2, error: 2, stopped: 2 };

/** Parsed once: sorting looks at each many times. @type {WeakMap<Summary, number>} */
const births = new WeakMap();

/** @param {Summary} task */
function birth(task) {
  if (!births.has(task)) births.set(task, Date.parse(task.created_at));
  return births.get(task) ?? 0;
}

export class TaskList {
  rows = new Rows();
  search = h("input", {
    type: "search",
    placeholder: "Search tasks",
    "aria-label": "Search tasks",
  });
  #agent = h(
    "select",
    { "aria-label": "Filter by agent" },
    h("option", { value: "" }, "All agents"),
  );
  #counts = Object.fromEntries(Object.keys(GROUPS).map((name) => [name, h("span.count")]));
  #note = h("div.note");
  #group = "All";
  #store;

  /** @param {Store} store @param {AbortSignal} signal */
  constructor(store, signal) {
    this.#store = store;
    const choices = Object.fromEntries(
      Object.entries(this.#counts).map(([name, count]) => [name, [name, " ", count]]),
    );
    const groups = switcher("Filter by status", choices, this.#group, (group) => {
      this.#group = group;
      this.#refilter();
    });
    const fields = h(
      "div.fields",
      { oninput: () => this.#refilter() },
      h("div.search", icon("search"), this.search),
      this.#agent,
    );
    this.search.addEventListener("keydown", (event) => {
      if (event.key !== "ArrowDown") return;
      event.preventDefault();
      this.rows.step(-Infinity);
    });
    this.element = h(
      "section.list",
      h("h1.unseen", "Tasks"),
      h("div.filters", fields, groups),
      this.#note,
      this.rows.element,
    );
    store.watch(() => this.#update(), signal);
    every(1000, () => this.rows.draw(), signal);
  }

  /** @param {string | undefined} id */
  select(id) {
    this.rows.selected = id;
    this.rows.draw();
  }

  #refilter() {
    this.rows.element.scrollTop = 0;
    this.#update();
  }

  #update() {
    const all = [...this.#store.tasks.values()];
    const [agent, words] = [
      this.#agent.value,
      this.search.value.toLowerCase().split(/\s+/).filter(Boolean),
    ];
    const found = all.filter(
      (task) => (!agent || task.agent === agent) && (!words.length || mentions(task, words)),
    );
    /** @param {string} group */
    const within = (group) => found.filter((task) => GROUPS[group].includes(task.status));
    for (const [group, element] of Object.entries(this.#counts))
      refill(element, within(group).length.toLocaleString("en"));
    this.rows.tasks = within(this.#group).sort(
      (a, b) => RANKS[a.status] - RANKS[b.status] || birth(b) - birth(a),
    );
    this.rows.draw();

    for (const name of new Set(all.map((task) => task.agent))) {
      if (![...this.#agent.options].some(({ value }) => value === name))
        this.#agent.append(h("option", { value: name }, name));
    }
    const { damaged } = this.#store;
    refill(
      this.#note,
      damaged.length > 0 &&
        callout(
          "waiting",
          `${count(damaged.length, "task")} cannot be read.`,
          `${damaged[0].task_id}: ${damaged[0].problem}`,
        ),
      !this.rows.tasks.length && this.#whyEmpty(),
    );
  }

  #whyEmpty() {
    const { loaded, tasks, grant } = this.#store;
    if (!loaded) return h("p.loading", icon("running"), "Loading…");
    if (tasks.size)
      return blank(
        "search",
        "No task matches",
        h("p", "Try other words, another agent or another status."),
      );
    if (grant.read_only)
      return blank(
        "tasks",
        "No tasks yet",
        h("p", "They appear here as soon as someone starts one."),
      );
    const advice = sentence(
      "Start one here, or with `POST /v1/tasks`. It appears in this list at once.",
    );
    return blank(
      "tasks",
      "No tasks yet",
      h("p", advice),
      h("a.button", { href: "#/new" }, "Start the first task"),
    );
  }
}

/** @param {Summary} task @param {string[]} words */
function mentions(task, words) {
  const text =
    `${task.title} ${task.agent} ${origin(task)} ${task.conversation ?? ""}`.toLowerCase();
  return words.every((word) => text.includes(word) || task.task_id.startsWith(word));
}
