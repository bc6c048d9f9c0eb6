/** @file Keeps the store's open task up to date, and is the views' handle on it. */

/** @import { Store } from "../store.js" */
/** @import { Task } from "../types.js" */
import { get, isRefusal, Refusal } from "../api.js";
import { throttled } from "../dom.js";

/** Enough for a terminal's whole screen. */
const TAIL = "max_bytes=16384";

export class OpenTask {
  #reopen;

  /**
   * @param {Store} store
   * @param {string} id The whole of it, or its start.
   * @param {() => void} reopen Called if it is deleted, or a node takes it or goes away.
   * @param {AbortSignal} signal
   */
  static async load(store, id, reopen, signal) {
    /** @type {Task} */
    const task = await get(`v1/tasks/${id}?${TAIL}`, signal);
    // A task must open even if its files are damaged, or no node has made them yet.
    const protocol = await get(`v1/tasks/${task.task_id}/files/session.json`, signal).then(
      (/** @type {{ protocol: string }} */ record) => record.protocol,
      (error) => (error instanceof Refusal ? "text" : Promise.reject(error)),
    );
    store.update({ opened: task });
    return new OpenTask(store, task.task_id, protocol, reopen, signal);
  }

  /** @param {Store} store @param {string} id @param {string} protocol @param {() => void} reopen @param {AbortSignal} signal */
  constructor(store, id, protocol, reopen, signal) {
    this.store = store;
    this.id = id;
    this.path = `v1/tasks/${id}`;
    this.protocol = protocol;
    /** It is a program: its text is not Markdown, and it would run a message, not read it. */
    this.plain = protocol === "text" || protocol === "pty";
    this.signal = signal;
    this.#reopen = reopen;
    store.watch(() => store.tasks.get(id), this.refresh, signal);
  }

  get now() {
    return /** @type {Task} */ (this.store.opened);
  }

  /** Calls `listener` now and on each change. @param {(task: Task) => void} listener */
  watch(listener) {
    this.store.watch(() => this.now, listener, this.signal);
  }

  async fetch() {
    /** @type {Task} */
    const task = await get(`${this.path}?${TAIL}`, this.signal);
    if (this.signal.aborted) return;
    if (task.node !== this.now.node) this.#reopen();
    else if (task.seq >= this.now.seq) this.store.update({ opened: task });
  }

  /** Any other failure is made up for when the feed reconnects. */
  refresh = throttled(async () => {
    await this.fetch().catch(
      (error) => isRefusal(error, "not_found", "node_offline") && this.#reopen(),
    );
  }, 100);
}
