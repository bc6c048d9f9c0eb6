/** @file Calls to the daemon, and the token that they carry. URLs are relative, for proxies. */

const TOKEN = "subagentd.token";
/** Three missed heartbeats: the connection is dead, though nothing has said so. */
const SILENCE_MS = 45_000;

/** The daemon answered, and said no. */
export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** Sends `change` when the token is set, forgotten or refused. */
class Credentials extends EventTarget {
  token = localStorage.getItem(TOKEN);
  refused = false;

  /** @param {string?} token */
  set(token, refused = false) {
    Object.assign(this, { token, refused });
    if (token) localStorage.setItem(TOKEN, token);
    else localStorage.removeItem(TOKEN);
    this.dispatchEvent(new Event("change"));
  }
}

export const credentials = new Credentials();

/**
 * @param {string} path
 * @param {RequestInit} [init]
 */
export async function request(path, init = {}) {
  const { token } = credentials;
  const headers = { ...init.headers, authorization: `Bearer ${token}` };
  const reply = await fetch(path, { ...init, headers, cache: "no-store" }).catch((cause) => {
    init.signal?.throwIfAborted();
    throw new Error("The daemon cannot be reached. Check that `subagentd serve` is running.", {
      cause,
    });
  });
  if (reply.ok) return reply;
  if (reply.status === 401 && token === credentials.token) credentials.set(null, true);
  const problem = await reply.json().catch(() => null);
  throw new Refusal(reply.status, problem?.detail ?? `HTTP ${reply.status}; try again`);
}

/**
 * @template T
 * @param {string} path
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export async function get(path, signal) {
  return (await request(path, { signal })).json();
}

/**
 * @template T
 * @param {string} path
 * @param {object} body
 * @param {Record<string, string>} [headers]
 * @returns {Promise<T>}
 */
export async function post(path, body, headers) {
  return (await request(path, { method: "POST", body: JSON.stringify(body), headers })).json();
}

/** Makes a `post` that is safe to repeat: until it succeeds, the same body keeps the same key. */
export function poster() {
  let last = { json: "", key: "" };
  /** @type {<T>(path: string, body: object) => Promise<T>} */
  return async (path, body) => {
    const json = JSON.stringify(body);
    // `randomUUID` is missing from pages that come over plain HTTP from another machine.
    if (json !== last.json)
      last = { json, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const reply = await post(path, body, { "idempotency-key": last.key });
    last.json = "";
    return reply;
  };
}

/**
 * The text of a reply, as it arrives.
 * @param {Response} reply
 */
export async function* pieces(reply) {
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
