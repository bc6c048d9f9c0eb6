/**
 * @file Keeps the store's tasks up to date.
 *
 * Each connection opens the stream first and then lists all tasks, so no change falls between the
 * two, and what was deleted while we were away is noticed.
 */

/** @import { Store } from "../store.js" */
/** @import { Summary, TaskPage } from "../types.js" */
import { get, readEvents, request } from "../api.js";
import { sleep, throttled } from "../dom.js";

const LONGEST_RETRY_MS = 3000;
const HIDDEN_POLL_MS = 10_000;

export class Feed {
  /** @type {Map<string, Summary>} */
  #tasks = new Map();
  #store;

  /** @param {Store} store */
  constructor(store) {
    this.#store = store;
  }

  /** Sends `reconnect` to the window when the daemon is back. @param {AbortSignal} signal */
  async follow(signal) {
    let pause = 0;
    while (!signal.aborted) {
      if (document.hidden) {
        await this.#lurk(signal);
        continue;
      }
      const attempt = new AbortController();
      const either = AbortSignal.any([signal, attempt.signal]);
      document.addEventListener("visibilitychange", () => attempt.abort(), { signal: either });
      await this.#connect(either).catch(() => {});
      if (either.aborted) continue;
      attempt.abort();
      const wasLive = this.#store.connection === "live";
      pause = wasLive ? 250 : Math.min(pause * 2 || 250, LONGEST_RETRY_MS);
      this.#store.update({ connection: "lost" });
      await sleep(pause);
    }
  }

  /** Returns or throws when the connection ends. @param {AbortSignal} signal */
  async #connect(signal) {
    const stream = await request("v1/events", { signal });
    /** The stream is never behind a page for long, so its word stands. @type {Set<string>} */
    const streamed = new Set();
    const reading = readEvents(stream, (name, data) => {
      /** @type {Summary} */
      const task = JSON.parse(data);
      streamed.add(task.task_id);
      if (name === "deleted") this.#tasks.delete(task.task_id);
      else this.#tasks.set(task.task_id, task);
      this.#publishSoon();
    });
    await Promise.race([reading, this.#list(streamed, signal).then(() => reading)]);
  }

  /** @param {Set<string>} streamed @param {AbortSignal} signal */
  async #list(streamed, signal) {
    const gone = new Set(this.#tasks.keys());
    // A small first page, so that there is something to see at once.
    for (let query = "limit=100"; query;) {
      /** @type {TaskPage} */
      const page = await get(`v1/tasks?${query}`, signal);
      for (const task of page.tasks) {
        gone.delete(task.task_id);
        if (!streamed.has(task.task_id)) this.#tasks.set(task.task_id, task);
      }
      if (this.#store.connection === "lost") dispatchEvent(new Event("reconnect"));
      this.#publish({ damaged: page.damaged ?? [], loaded: true, connection: "live" });
      query = page.cursor ? `limit=1000&cursor=${encodeURIComponent(page.cursor)}` : "";
    }
    for (const id of gone) if (!streamed.has(id)) this.#tasks.delete(id);
    this.#publishSoon();
  }

  /**
   * A browser opens six connections to a host, for all its tabs together. So a hidden tab holds
   * none, and only polls for the count in its title.
   * @param {AbortSignal} signal
   */
  async #lurk(signal) {
    await new Promise((resolve) => {
      const wake = AbortSignal.timeout(HIDDEN_POLL_MS);
      wake.addEventListener("abort", resolve);
      document.addEventListener("visibilitychange", resolve, { signal: wake });
    });
    if (!document.hidden) return;
    /** @type {TaskPage?} */
    const page = await get("v1/tasks?status=waiting&limit=1000", signal).catch(() => null);
    if (page) this.#store.update({ waiting: page.tasks.length });
  }

  /** @param {Partial<Store>} [more] */
  #publish(more) {
    const waiting = [...this.#tasks.values()].filter((task) => task.status === "waiting").length;
    this.#store.update({ tasks: new Map(this.#tasks), waiting, ...more });
  }

  #publishSoon = throttled(() => this.#publish(), 100);
}
