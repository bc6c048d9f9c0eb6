/** @file Keeps the store's open task up to date, and is the views' handle on it. */

/** @import { Store } from "../store.js" */
/** @import { Task } from "../types.js" */
import { get, isRefusal } from "../api.js";
import { throttled } from "../dom.js";

/** Enough for a terminal's whole screen. */
const TAIL = "max_bytes=16384";

export class OpenTask {
  #onLost;

  /**
   * @param {Store} store
   * @param {string} id The whole of it, or its start.
   * @param {() => void} onLost Called if it is deleted, or its node goes away.
   * @param {AbortSignal} signal
   */
  static async load(store, id, onLost, signal) {
    /** @type {Task} */
    const task = await get(`v1/tasks/${id}?${TAIL}`, signal);
    // A task whose files are damaged must still open, so that it can be deleted.
    const protocol = await get(`v1/tasks/${task.task_id}/files/session.json`, signal).then(
      (/** @type {{ protocol: string }} */ record) => record.protocol,
      (error) =>
        isRefusal(error, "damaged", "not_found", "internal") ? "text" : Promise.reject(error),
    );
    store.update({ opened: task });
    return new OpenTask(store, task.task_id, protocol, onLost, signal);
  }

  /** @param {Store} store @param {string} id @param {string} protocol @param {() => void} onLost @param {AbortSignal} signal */
  constructor(store, id, protocol, onLost, signal) {
    this.store = store;
    this.id = id;
    this.path = `v1/tasks/${id}`;
    this.protocol = protocol;
    /** It is a program: its text is not Markdown, and it would run a message, not read it. */
    this.plain = protocol === "text" || protocol === "pty";
    this.signal = signal;
    this.#onLost = onLost;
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
    if (task.seq >= this.now.seq && !this.signal.aborted) this.store.update({ opened: task });
  }

  /** Any other failure is made up for when the feed reconnects. */
  refresh = throttled(async () => {
    await this.fetch().catch(
      (error) => isRefusal(error, "not_found", "node_offline") && this.#onLost(),
    );
  }, 100);
}
