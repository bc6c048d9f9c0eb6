/** @file The rows of the task list. Only those in sight exist, so its length costs nothing. */

/** @import { Store } from "./store.js" */
/** @import { Summary } from "./types.js" */
import { arrange, h, refill } from "./dom.js";
import {
  age,
  count,
  doing,
  duration,
  isMerged,
  isStale,
  joined,
  spent,
  STATUS_NAMES,
} from "./format.js";
import { icon } from "./icons.js";
import { placeNames } from "./model/places.js";
import { lastActive } from "./model/runs.js";
import { agentTag, diffStat } from "./widgets.js";

const HEIGHT = 80;
/** Rows beyond each edge, so that fast scrolling shows no gap. */
const SPARE = 6;

export class Rows {
  #list = h("ul", { "aria-label": "Tasks" });
  element = h(
    "div.rows",
    { onscroll: () => this.draw(), onkeydown: this.#navigate.bind(this) },
    this.#list,
  );
  /** @type {Summary[]} */
  tasks = [];
  /** @type {Map<string, Row>} */
  #shown = new Map();

  #placeOf = placeNames([]);
  #store;

  /** @param {Store} store @param {AbortSignal} signal */
  constructor(store, signal) {
    this.#store = store;
    store.watch(
      () => store.tasks,
      (tasks) => (this.#placeOf = placeNames(tasks.values())),
      signal,
    );
    store.watch(
      () => store.route.id,
      () => this.draw(),
      signal,
    );
    this.#list.style.setProperty("--row", `${HEIGHT}px`);
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  draw() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, Math.min(Math.floor(scrollTop / HEIGHT), this.tasks.length) - SPARE);
    const inSight = this.tasks.slice(first, first + Math.ceil(clientHeight / HEIGHT) + 2 * SPARE);
    this.#list.style.height = `${this.tasks.length * HEIGHT}px`;
    this.#shown = new Map(
      inSight.map(({ task_id }) => [task_id, this.#shown.get(task_id) ?? new Row()]),
    );
    const items = [...this.#shown.values()].map((row, offset) => {
      const task = inSight[offset];
      row.show(task, this.#placeOf(task));
      row.link.href = this.#store.link(`tasks/${task.task_id}`);
      row.link.ariaCurrent = this.#isSelected(task) ? "true" : null;
      row.item.style.top = `${(first + offset) * HEIGHT}px`;
      [row.item.ariaPosInSet, row.item.ariaSetSize] = [
        `${first + offset + 1}`,
        `${this.tasks.length}`,
      ];
      return row.item;
    });
    arrange(this.#list, items);
  }

  /** Moves the focus by some rows, from the row that has it or else the open task's. @param {number} rows */
  step(rows) {
    const focused = this.tasks.findIndex(
      (task) => this.#shown.get(task.task_id)?.link === document.activeElement,
    );
    const from = focused >= 0 ? focused : this.tasks.findIndex((task) => this.#isSelected(task));
    const to = Math.max(0, Math.min(from + rows, this.tasks.length - 1));
    const { scrollTop, clientHeight } = this.element;
    this.element.scrollTop = Math.min(
      to * HEIGHT,
      Math.max(scrollTop, (to + 1) * HEIGHT - clientHeight),
    );
    this.draw();
    this.#shown.get(this.tasks[to]?.task_id)?.link.focus();
  }

  /** @param {Summary} task */
  #isSelected(task) {
    const { id } = this.#store.route;
    return !!id && task.task_id.startsWith(id);
  }

  /** @param {KeyboardEvent} event */
  #navigate(event) {
    const page = Math.floor(this.element.clientHeight / HEIGHT);
    const rows = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: page,
      PageUp: -page,
      End: Infinity,
      Home: -Infinity,
    }[event.key];
    if (!rows) return;
    event.preventDefault();
    this.step(rows);
  }
}

class Row {
  /** @type {Summary | undefined} */
  #task;
  #cells = Object.fromEntries(
    ["state", "title", "who", "doing", "where", "usage", "age"].map((name) => [
      name,
      h(`span.${name}`),
    ]),
  );

  link = h("a.row", null, ...Object.values(this.#cells));
  item = h("li", this.link);

  /** @param {Summary} task @param {string} place */
  show(task, place) {
    const { state, title, who, doing, where, usage } = this.#cells;
    refill(this.#cells.age, age(lastActive(task)));
    refill(where, joined(place, task.node));
    if (task === this.#task && !isStale(task)) return;
    this.#task = task;
    this.link.dataset.tone = isStale(task) ? "queued" : task.status;
    refill(
      state,
      isStale(task)
        ? icon("node", "Its node is away")
        : icon(task.status, STATUS_NAMES[task.status]),
    );
    refill(title, task.race && icon("race", "In a race"), task.title || "Untitled");
    refill(who, agentTag(task.agent));
    refill(doing, ...activity(task));
    refill(usage, spent(task.usage, task.turn_usage));
  }
}

/** What it is doing, or how it ended. @param {Summary} task */
function activity(task) {
  const said = doing(task);
  if (said) return [said];
  const { status, changes } = task;
  const took = duration(task);
  const ending = `${STATUS_NAMES[status]}${took ? ` ${status === "success" ? "in" : "after"} ${took}` : ""}`;
  return changes?.files_changed
    ? [
        joined(ending, isMerged(task) && "merged", count(changes.files_changed, "file")),
        " ",
        diffStat(changes),
      ]
    : [ending];
}
