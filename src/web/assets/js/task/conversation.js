/**
 * @file The conversation tab: a window on the task's events that follows their end.
 *
 * When too much has arrived, the window jumps to the end, unless the reader has scrolled up: then
 * it stands still until they come back. So neither a long log nor a fast one can freeze the page.
 */

/** @import { TaskEvent } from "../types.js" */
/** @import { OpenTask } from "../state/open-task.js" */
import { fill, h, refill, sleep, until } from "../dom.js";
import { count, isFinished } from "../format.js";
import { icon } from "../icons.js";
import { conversationOf } from "../model/conversation.js";
import { Actions, failure } from "../widgets.js";
import { blockList } from "./blocks.js";
import { PORTION, readBack, readPage, weigh } from "./history.js";
import { outlook } from "./outlook.js";

/** The events that leave the task's status as it is. */
const OUTPUT = ["text", "thinking", "tool_call", "tool_result", "notice"];

/** @param {OpenTask} open */
export function conversationTab(open) {
  return new Conversation(open).element;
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
  #log = h("div.blocks");
  #trouble = h("div.alert");
  #scroller = h("div.scroller", {
    tabindex: 0,
    role: "region",
    "aria-label": "Conversation",
    onscroll: () => this.#scrolled(),
  });
  element = h("div.panel", this.#scroller, this.#latest);
  #open;
  #showBlocks;

  /** @param {OpenTask} open */
  constructor(open) {
    this.#open = open;
    this.#showBlocks = blockList(this.#log, open.plain);
    const column = h(
      "div.column",
      this.#earlier,
      this.#actions.alert,
      this.#trouble,
      this.#log,
      ...outlook(open),
    );
    this.#scroller.append(column);
    open.watch(({ status }) => (column.dataset.status = status));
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
    const { signal } = this.#open;
    while (!signal.aborted) {
      try {
        await until(document, "visibilitychange", () => !document.hidden, signal);
        await (this.#room > 0 ? this.#extend() : this.#jump());
        await sleep(30);
      } catch (error) {
        if (!this.#events.length) refill(this.#trouble, failure(error));
        this.#open.refresh();
        await sleep(1000);
      }
    }
  }

  async #extend() {
    const [open, after] = [this.#open, this.#events.at(-1)?.seq ?? 0];
    // A finished task needs no connection: the list's stream tells if it is resumed.
    await until(
      open.store,
      "change",
      () => !isFinished(open.now) || open.now.seq > after,
      open.signal,
    );
    const events = await readPage(open.path, { after, wait: "20s" }, open.signal);
    if (!events.length || events.some(({ type }) => !OUTPUT.includes(type))) open.refresh();
    this.#room -= weigh(events);
    if (this.#room > 0) this.#show([...this.#events, ...events]);
  }

  async #jump() {
    const { path, signal } = this.#open;
    await until(this.element, "moved", () => this.#atEnd, signal);
    await this.#open.fetch();
    this.#show(await readBack(path, this.#open.now.seq, signal));
    this.#room = PORTION;
    await sleep(200);
  }

  async #showEarlier() {
    const [first] = this.#events;
    const earlier = await readBack(this.#open.path, first.seq - 1, this.#open.signal);
    if (this.#events[0] !== first) return;
    const scroller = this.#scroller;
    const below = scroller.scrollHeight - scroller.scrollTop;
    this.#show([...earlier, ...this.#events]);
    scroller.scrollTop = scroller.scrollHeight - below;
  }

  /** @param {TaskEvent[]} events */
  #show(events) {
    this.#events = events;
    this.#showBlocks(conversationOf(events, this.#open.plain));
    fill(this.#trouble);
    const before = (events[0]?.seq ?? 1) - 1;
    refill(this.#earlier, `Show earlier (${count(before, "event")})`);
    this.#earlier.hidden = !before;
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
