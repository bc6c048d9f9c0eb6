/** @file The task list: its filters, which live in the URL, and what it says when it is empty. */

/** @import { Store } from "./store.js" */
import { Switcher } from "./controls.js";
import { every, h, refill } from "./dom.js";
import { count, moment } from "./format.js";
import { icon } from "./icons.js";
import { byUrgency, groupOf, GROUPS, matcher } from "./model/filter.js";
import { Rows } from "./rows.js";
import { blank, callout, sentence } from "./widgets.js";

const NAMES = { all: "All", ...GROUPS };

export class TaskList {
  search = h("input", {
    type: "search",
    placeholder: "Search tasks",
    "aria-label": "Search tasks",
  });
  #agent = h("select", { "aria-label": "Filter by agent" });
  #counts = Object.keys(NAMES).map((group) => ({ group, element: h("span.count") }));
  #note = h("div.note");
  #groups;
  #store;

  /** @param {Store} store @param {AbortSignal} signal */
  constructor(store, signal) {
    this.#store = store;
    this.rows = new Rows(store, signal);
    const choices = Object.fromEntries(
      Object.entries(NAMES).map(([group, name], index) => [
        group,
        [name, " ", this.#counts[index].element],
      ]),
    );
    this.#groups = new Switcher(
      store,
      { name: "status", label: "Filter by status", choices, usual: "all" },
      signal,
    );
    const oninput = () => store.setQuery({ q: this.search.value, agent: this.#agent.value });
    const fields = h(
      "div.fields",
      { oninput },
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
      h("div.filters", fields, this.#groups.element),
      this.#note,
      this.rows.element,
    );
    store.watch(
      () => store.link(""),
      () => this.#refilter(),
      signal,
    );
    store.watch(
      () => store.tasks,
      () => this.#update(),
      signal,
    );
    every(1000, () => this.rows.draw(), signal);
  }

  #refilter() {
    const { q = "" } = this.#store.route.query;
    if (this.search.value !== q) this.search.value = q;
    this.rows.element.scrollTop = 0;
    this.#update();
  }

  #update() {
    const { tasks, damaged, route } = this.#store;
    const { agent = "", since } = route.query;
    const found = [...tasks.values()].filter(matcher(route.query));
    /** @param {string} group */
    const within = (group) => found.filter((task) => group === "all" || groupOf(task) === group);
    for (const { group, element } of this.#counts)
      refill(element, within(group).length.toLocaleString("en"));
    this.rows.tasks = within(this.#groups.chosen()).sort(byUrgency);
    this.rows.draw();

    const agents = new Set(["", agent, ...[...tasks.values()].map((task) => task.agent)]);
    refill(
      this.#agent,
      ...[...agents].sort().map((value) => h("option", { value }, value || "All agents")),
    );
    this.#agent.value = agent;
    refill(
      this.#note,
      since &&
        h(
          "p.since",
          `Since ${moment(since)} `,
          h("a", { href: this.#store.link("", { since: "" }) }, "Show all"),
        ),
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
