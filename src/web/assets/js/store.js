/**
 * @file All that the page knows, for one sign-in. Views read it and watch it.
 *
 * A field is replaced and never changed in place, so a watcher sees a change by identity.
 * `state/feed.js` writes the tasks, and `state/open-task.js` the open one.
 */

/** @import { Damaged, Grant, Summary, Task } from "./types.js" */
import { Draft } from "./state/draft.js";

const NOTICE_MS = 20_000;
/** The parameters of the list, which stays beside a task. */
const FILTERS = ["q", "status", "agent", "since"];

/**
 * @typedef {{ section: string, id: string, query: Record<string, string | undefined> }} Route
 * @typedef {{ tone: "info" | "waiting" | "error", text: string, href?: string }} Notice
 */

/** Sends `change`. */
export class Store extends EventTarget {
  /** Every task that the token may see. @type {ReadonlyMap<string, Summary>} */
  tasks = new Map();
  /** The open task, in full. @type {Task?} */
  opened = null;
  /** @type {Damaged[]} */
  damaged = [];
  /** @type {"connecting" | "live" | "lost"} */
  connection = "connecting";
  /** Whether the newest tasks have arrived. */
  loaded = false;
  waiting = 0;
  route = parseRoute(location.hash);
  /** What has to be said, though the thing that it is about has left the page. @type {Notice[]} */
  notices = [];
  /** @type {Map<string, unknown>} */
  #drafts = new Map();

  /** @param {Grant} grant */
  constructor(grant) {
    super();
    this.grant = grant;
  }

  /** @param {Partial<Store>} changes */
  update(changes = {}) {
    Object.assign(this, changes);
    this.dispatchEvent(new Event("change"));
  }

  /**
   * Calls `listener` now, and whenever `select` gives something else.
   * @template T
   * @param {() => T} select
   * @param {(value: T) => unknown} listener
   * @param {AbortSignal} signal
   */
  watch(select, listener, signal) {
    let last = select();
    const look = () => last !== (last = select()) && listener(last);
    this.addEventListener("change", look, { signal });
    listener(last);
  }

  /**
   * @template {object} T
   * @param {string} name
   * @param {T} blank
   */
  draft(name, blank) {
    if (!this.#drafts.has(name))
      this.#drafts.set(name, new Draft(name, blank, () => this.update()));
    return /** @type {Draft<T>} */ (this.#drafts.get(name));
  }

  /** @param {Notice} notice */
  notify(notice) {
    this.update({ notices: [...this.notices, notice] });
    setTimeout(() => this.dismiss(notice), NOTICE_MS);
  }

  /** @param {Notice} notice */
  dismiss(notice) {
    this.update({ notices: this.notices.filter((other) => other !== notice) });
  }

  readRoute() {
    this.update({ route: parseRoute(location.hash) });
  }

  /** Changes the URL's parameters without a step in the history. @param {Record<string, string>} changes */
  setQuery(changes) {
    const { section, id, query } = this.route;
    history.replaceState(
      null,
      "",
      href(id ? `${section}/${id}` : section, { ...query, ...changes }),
    );
    this.readRoute();
  }

  /** A link that keeps the list's filters. @param {string} path @param {Route["query"]} [query] */
  link(path, query) {
    const filters = FILTERS.map((name) => [name, this.route.query[name]]);
    return href(path, { ...Object.fromEntries(filters), ...query });
  }
}

/** @param {string} path @param {Route["query"]} query */
export function href(path, query) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return `#/${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

/** @param {string} hash @returns {Route} */
function parseRoute(hash) {
  const [, section = "", id = "", search] = /^#\/([^/?]*)\/?([^/?]*)[^?]*(.*)/.exec(hash) ?? [];
  return { section, id, query: Object.fromEntries(new URLSearchParams(search)) };
}
