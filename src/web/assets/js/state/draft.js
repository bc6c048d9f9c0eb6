/** @file What a person has typed and not yet sent. It outlasts a reload, but not a sign-out. */

import { isRefusal, post } from "../api.js";
import { credentials, randomId } from "./credentials.js";

const PREFIX = "subagentd.draft ";
const SENT_BEFORE =
  "Your earlier attempt did arrive, though its reply was lost. Press again to send this one as well.";

/** @template {object} T */
export class Draft {
  /** Stays until a reply says that the draft has arrived. @type {string | undefined} */
  #idempotencyKey;
  #place;
  #announce;

  /** @param {string} name @param {T} blank @param {() => void} announce */
  constructor(name, blank, announce) {
    this.#place = `${PREFIX}${credentials.signIn} ${name}`;

    this.#announce = announce;
    const { value, key } = JSON.parse(sessionStorage.getItem(this.#place) ?? "{}");
    /** @type {Readonly<T>} */
    this.value = { ...blank, ...value };
    this.#idempotencyKey = key;
  }

  /** @param {Partial<T>} changes */
  set(changes) {
    this.value = { ...this.value, ...changes };
    this.#save();
    this.#announce();
  }

  /**
   * Posts so that it is done once, however often it is tried and whatever is edited in between.
   * @template R
   * @param {string} path
   * @param {object} body
   * @returns {Promise<R>}
   */
  async post(path, body) {
    this.#idempotencyKey ??= randomId();
    this.#save();
    try {
      const reply = await post(path, body, { "idempotency-key": this.#idempotencyKey });
      this.#idempotencyKey = undefined;
      return reply;
    } catch (error) {
      if (!isRefusal(error, "key_reused")) throw error;
      this.#idempotencyKey = undefined;
      throw new Error(SENT_BEFORE, { cause: error });
    } finally {
      this.#save();
    }
  }

  #save() {
    /** @param {string} _ @param {unknown} it */
    const nameOnly = (_, it) => (it instanceof File ? { name: it.name } : it);
    const key = this.#idempotencyKey;
    try {
      sessionStorage.setItem(this.#place, JSON.stringify({ value: this.value, key }, nameOnly));
    } catch {
      // It is too large to store, and an older version must not come back in its place.
      sessionStorage.removeItem(this.#place);
    }
  }
}

/** Deletes the drafts of every sign-in but the present one. */
export function dropOldDrafts() {
  const own = credentials.token && `${PREFIX}${credentials.signIn} `;
  for (const key of Object.keys(sessionStorage))
    if (key.startsWith(PREFIX) && !(own && key.startsWith(own))) sessionStorage.removeItem(key);
}
