/** @file Calls to the daemon. URLs are relative, for proxies. */

/** @import { Answer } from "./types.js" */
import { credentials } from "./state/credentials.js";

/** Three missed heartbeats: the connection is dead, though nothing has said so. */
const SILENCE_MS = 45_000;

/** The daemon answered, and said no. */
export class Refusal extends Error {
  /** @param {number} status @param {{ code: string, detail: string, files?: string[], answer?: Answer }} problem */
  constructor(status, { code, detail, files = [], answer }) {
    super(detail);
    this.status = status;
    this.code = code;
    this.files = files;
    this.answer = answer;
  }
}

/** No reply came, so nobody knows whether the call has taken effect. */
export class NoReply extends Error {
  constructor() {
    super("No reply came from the daemon. It is safe to try again.");
  }
}

/** @param {unknown} error @param {...string} codes @returns {error is Refusal} */
export const isRefusal = (error, ...codes) =>
  error instanceof Refusal && codes.includes(error.code);

/**
 * @param {string} path
 * @param {RequestInit} [init]
 */
export async function request(path, init = {}, token = credentials.token) {
  const headers = { ...init.headers, authorization: `Bearer ${token}` };
  const reply = await fetch(path, { ...init, headers, cache: "no-store" }).catch(() => {
    init.signal?.throwIfAborted();
    throw new NoReply();
  });
  if (reply.ok) return reply;
  if (reply.status === 401) credentials.refuse(token);
  const problem = await reply.json().catch(() => null);
  // A proxy's own error page says nothing of what the daemon has done.
  throw problem?.code ? new Refusal(reply.status, problem) : new NoReply();
}

/** @param {Response} reply */
const json = (reply) => reply.json().catch(() => Promise.reject(new NoReply()));

/**
 * @template T
 * @param {string} path
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export async function get(path, signal) {
  return json(await request(path, { signal }));
}

/**
 * @template T
 * @param {string} path
 * @param {object} body
 * @param {Record<string, string>} [headers]
 * @returns {Promise<T>}
 */
export async function post(path, body, headers) {
  return json(await request(path, { method: "POST", body: JSON.stringify(body), headers }));
}

/**
 * The start of a text, and whether there is more.
 * @param {string} path
 * @param {number} characters
 * @param {AbortSignal} signal
 */
export async function getText(path, characters, signal) {
  let text = "";
  for await (const piece of pieces(await request(path, { signal }))) {
    text += piece;
    if (text.length > characters) break;
  }
  return { text: text.slice(0, characters), isCut: text.length > characters };
}

/**
 * The text of a reply, as it arrives.
 * @param {Response} reply
 */
async function* pieces(reply) {
  const reader = reply.body?.pipeThrough(new TextDecoderStream()).getReader();
  if (!reader) return;
  const close = () => reader.cancel().catch(() => {});
  try {
    for (;;) {
      const watchdog = setTimeout(close, SILENCE_MS);
      const { value } = await reader.read().finally(() => clearTimeout(watchdog));
      if (value === undefined) return;
      yield value;
    }
  } finally {
    close();
  }
}

/**
 * Reads server-sent events until their stream ends. `EventSource` cannot send a token.
 * @param {Response} reply
 * @param {(name: string | undefined, data: string) => void} receive
 */
export async function readEvents(reply, receive) {
  let unfinished = "";
  for await (const piece of pieces(reply)) {
    const frames = (unfinished + piece).split("\n\n");
    unfinished = frames.pop() ?? "";
    for (const frame of frames) {
      /** @param {string} name */
      const field = (name) =>
        frame
          .split("\n")
          .find((line) => line.startsWith(name))
          ?.slice(name.length);
      const data = field("data: ");
      if (data) receive(field("event: "), data);
    }
  }
}

/** @param {string} path @param {string} name */
export async function download(path, name) {
  const href = URL.createObjectURL(await (await request(path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
