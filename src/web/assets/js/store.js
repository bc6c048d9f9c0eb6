/**
 * @file Every task that the token may see, kept up to date.
 *
 * Each connection opens the stream first and then lists all tasks, so no change falls between the
 * two, and what was deleted while we were away is noticed.
 */

/** @import { Damaged, Grant, Summary, TaskPage } from "./types.js" */
import { get, readEvents, request } from "./api.js";
import { sleep, throttled } from "./dom.js";

const LONGEST_RETRY_MS = 3000;
const HIDDEN_POLL_MS = 10_000;

/** Sends `change`, at most ten times a second. */
export class Store extends EventTarget {
  /** @type {Map<string, Summary>} */
  tasks = new Map();
  /** @type {Damaged[]} */
  damaged = [];
  /** @type {"connecting" | "live" | "lost"} */
  connection = "connecting";
  /** Whether the newest tasks have arrived. */
  loaded = false;
  waiting = 0;

  /** @param {Grant} grant */
  constructor(grant) {
    super();
    this.grant = grant;
  }

  /** Calls `listener` now and on each change. @param {() => void} listener @param {AbortSignal} signal */
  watch(listener, signal) {
    this.addEventListener("change", listener, { signal });
    listener();
  }

  /** @param {AbortSignal} signal */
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
      pause = this.connection === "live" ? 250 : Math.min(pause * 2 || 250, LONGEST_RETRY_MS);
      this.connection = "lost";
      this.#announce();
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
      if (name === "deleted") this.tasks.delete(task.task_id);
      else this.tasks.set(task.task_id, task);
      this.#announce();
    });
    await Promise.race([reading, this.#list(streamed, signal).then(() => reading)]);
  }

  /** @param {Set<string>} streamed @param {AbortSignal} signal */
  async #list(streamed, signal) {
    const gone = new Set(this.tasks.keys());
    // A small first page, so that there is something to see at once.
    for (let query = "limit=100"; query;) {
      /** @type {TaskPage} */
      const page = await get(`v1/tasks?${query}`, signal);
      for (const task of page.tasks) {
        gone.delete(task.task_id);
        if (!streamed.has(task.task_id)) this.tasks.set(task.task_id, task);
      }
      [this.damaged, this.loaded, this.connection] = [page.damaged ?? [], true, "live"];
      this.#announce();
      query = page.cursor ? `limit=1000&cursor=${encodeURIComponent(page.cursor)}` : "";
    }
    for (const id of gone) if (!streamed.has(id)) this.tasks.delete(id);
    this.#announce();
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
    this.waiting = page?.tasks.length ?? this.waiting;
    this.dispatchEvent(new Event("change"));
  }

  #announce = throttled(() => {
    this.waiting = [...this.tasks.values()].filter((task) => task.status === "waiting").length;
    this.dispatchEvent(new Event("change"));
  }, 100);
}
