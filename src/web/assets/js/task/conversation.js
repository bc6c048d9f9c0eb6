/**
 * @file The conversation tab: a window on the task's events that follows their end.
 *
 * When too much has arrived, the window jumps to the end, unless the reader has scrolled up: then
 * it stands still until they come back. So neither a long log nor a fast one can freeze the page.
 */

/** @import { Task, TaskEvent } from "../types.js" */
/** @import { LiveTask } from "./page.js" */
import { fill, h, refill, sleep, until } from "../dom.js";
import { count, isFinished } from "../format.js";
import { icon } from "../icons.js";
import { Actions, callout, codeBox, failure } from "../widgets.js";
import { Blocks } from "./blocks.js";
import { PORTION, readBack, readPage, weigh } from "./history.js";

/** The events that leave the task's status as it is. */
const OUTPUT = ["text", "thinking", "tool_call", "tool_result", "notice"];

/** @param {LiveTask} live */
export function conversationTab(live) {
  return new Conversation(live).element;
}

class Conversation {
  /** @type {TaskEvent[]} */
  #events = [];
  /** How much more may arrive before the window jumps. */
  #room = 0;
  #atEnd = true;
  #scrolledTo = 0;
  #actions = new Actions();
  #earlier = h("button.earlier", {
    hidden: true,
    onclick: this.#actions.run(() => this.#showEarlier()),
  });
  #latest = h(
    "button.latest",
    { hidden: true, onclick: () => this.#toEnd() },
    icon("down"),
    "Latest",
  );
  #log = h("div");
  #scroller = h("div.scroller", {
    tabindex: 0,
    role: "region",
    "aria-label": "Conversation",
    onscroll: () => this.#scrolled(),
  });
  element = h("div.panel", this.#scroller, this.#latest);
  #live;
  #blocks;

  /** @param {LiveTask} live */
  constructor(live) {
    this.#live = live;
    this.#blocks = new Blocks(live.plain);
    const [streams, progress] = [h("div.streams"), h("div")];
    const column = h(
      "div.column",
      this.#earlier,
      this.#actions.alert,
      this.#log,
      streams,
      progress,
    );
    this.#scroller.append(column);
    live.watch((task) => {
      column.dataset.status = task.status;
      refill(streams, ...otherOutput(task, live));
      refill(progress, outlook(task));
    });
    const sizes = new ResizeObserver(() => this.#atEnd && this.#toEnd());
    for (const element of [column, this.#scroller]) sizes.observe(element);
    // Opening a tool call must not push it out of sight.
    this.#log.addEventListener("click", ({ target }) => {
      if (!(target instanceof Element && target.closest("summary"))) return;
      this.#atEnd = false;
      setTimeout(() => this.#scrolled(), 100);
    });
    this.#follow();
  }

  async #follow() {
    const { signal } = this.#live;
    while (!signal.aborted) {
      try {
        await until(document, "visibilitychange", () => !document.hidden, signal);
        await (this.#room > 0 ? this.#extend() : this.#jump());
        await sleep(30);
      } catch (error) {
        if (!this.#events.length) refill(this.#log, failure(error));
        this.#live.refresh();
        await sleep(1000);
      }
    }
  }

  async #extend() {
    const [live, after] = [this.#live, this.#events.at(-1)?.seq ?? 0];
    // A finished task needs no connection: the list's stream tells if it is resumed.
    await until(live, "change", () => !isFinished(live.now) || live.now.seq > after, live.signal);
    const events = await readPage(live.path, { after, wait: "20s" }, live.signal);
    if (!events.length || events.some(({ type }) => !OUTPUT.includes(type))) live.refresh();
    this.#room -= weigh(events);
    if (this.#room <= 0) return;
    this.#events.push(...events);
    for (const event of events) this.#blocks.add(event);
  }

  async #jump() {
    const { path, signal } = this.#live;
    await until(this.element, "moved", () => this.#atEnd, signal);
    await this.#live.fetch();
    this.#show(await readBack(path, this.#live.now.seq, signal));
    this.#room = PORTION;
    await sleep(200);
  }

  async #showEarlier() {
    const [first] = this.#events;
    const earlier = await readBack(this.#live.path, first.seq - 1, this.#live.signal);
    if (this.#events[0] !== first) return;
    const scroller = this.#scroller;
    const below = scroller.scrollHeight - scroller.scrollTop;
    this.#show([...earlier, ...this.#events]);
    scroller.scrollTop = scroller.scrollHeight - below;
  }

  /** @param {TaskEvent[]} events */
  #show(events) {
    this.#events = events;
    this.#blocks = new Blocks(this.#live.plain);
    for (const event of events) this.#blocks.add(event);
    fill(this.#log, this.#blocks.element);
    const before = (events[0]?.seq ?? 1) - 1;
    fill(this.#earlier, `Show earlier (${count(before, "event")})`).hidden = !before;
  }

  /** Only a move upwards leaves the end: growing content also moves the end away. */
  #scrolled() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    this.#atEnd =
      scrollHeight - scrollTop - clientHeight < 24 ||
      (this.#atEnd && scrollTop >= this.#scrolledTo);
    this.#scrolledTo = scrollTop;
    this.#latest.hidden = this.#atEnd;
    this.element.dispatchEvent(new Event("moved"));
  }

  #toEnd() {
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#scrolled();
  }
}

/** What is in no event: a terminal's screen, and stderr where it matters. @param {Task} task @param {LiveTask} live */
function otherOutput(task, { protocol, plain }) {
  /** @param {string} caption @param {string} text */
  const figure = (caption, text) =>
    !!text.trim() && h("figure", h("figcaption", caption), codeBox(text));
  return [
    protocol === "pty" && figure("Screen", task.stdout_tail),
    (plain || task.status === "error") && figure("Standard error", task.stderr_tail),
  ];
}

/** @param {Task} task */
function outlook({ status, reason, error, activity }) {
  if (error) return callout("error", error.message, error.hint);
  if (reason === "shutdown")
    return callout(
      "info",
      "The daemon shut down and stopped this task.",
      "Send a message to resume it.",
    );
  return (
    (status === "running" || status === "queued") &&
    h("p.progress", { "data-tone": status }, icon(status), h("span", activity))
  );
}
