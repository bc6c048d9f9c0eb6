/** @file From a task's events to the blocks of its conversation. Pure. */

/** @import { Answer, EventOf, Problem, ScriptState, TaskEvent } from "../types.js" */

/**
 * @typedef {{ key: string } & (
 *   | { kind: "message", event: EventOf<"message"> }
 *   | { kind: "text", text: string }
 *   | { kind: "thinking", text: string }
 *   | { kind: "call", call?: EventOf<"tool_call">, result?: EventOf<"tool_result">, isOpen: boolean }
 *   | { kind: "request", request: EventOf<"request">, answer?: Answer, endedBy?: string }
 *   | { kind: "script", name: "setup" | "check", state: ScriptState, command?: string, output: string }
 *   | { kind: "failure", error: Problem, reason?: string? }
 *   | { kind: "outage", event: EventOf<"outage"> }
 *   | { kind: "settings", event: EventOf<"settings"> }
 *   | { kind: "notice", event: EventOf<"notice"> }
 *   | { kind: "merge", event: EventOf<"merge"> }
 *   | { kind: "turn_end", event: EventOf<"turn_end"> }
 * )} Block A block keeps its key as more events come.
 */

/**
 * @template {Block["kind"]} K
 * @typedef {Extract<Block, { kind: K }>} BlockOf
 */

/** Of a script that is still running, as many are shown. */
const RUNNING_LINES = 20;

/**
 * Each thing that was said appears once and whole, and a message stands where it was delivered.
 * Open requests and the task's present failure are left out, as the page has them from the task.
 * @param {TaskEvent[]} events In order. The first may be any event of the log.
 * @param {boolean} plain Whether text is a program's output, which its answer only repeats.
 * @returns {Block[]}
 */
export function conversationOf(events, plain) {
  const reader = new Reader(plain, events[0]?.seq !== 1);
  for (const event of events) reader.read(event);
  return reader.finish();
}

class Reader {
  /** In the order of the page. @type {Set<Block>} */
  #blocks = new Set();
  /** Messages that wait behind the agent's work. They stay at the end. @type {Set<Block>} */
  #held = new Set();
  /** @type {Map<number, BlockOf<"message">>} */
  #messages = new Map();
  /** Those that have no result yet. @type {Map<string, BlockOf<"call">>} */
  #calls = new Map();
  /** Those of this turn. @type {Map<number, BlockOf<"request">>} */
  #requests = new Map();
  /** The block that the next piece of its kind joins. @type {BlockOf<"text" | "thinking">?} */
  #growing = null;
  /** The last text of this turn that no tool call divides. @type {BlockOf<"text">[]} */
  #said = [];
  #calledSince = false;
  /** @type {BlockOf<"script">?} */
  #script = null;
  /** The last failure, until the task goes on. @type {BlockOf<"failure">?} */
  #failure = null;
  #hasFailed = false;
  /** @type {Block?} */
  #last = null;
  #plain;
  #isBusy;

  /** @param {boolean} plain @param {boolean} isBusy */
  constructor(plain, isBusy) {
    this.#plain = plain;
    this.#isBusy = isBusy;
  }

  /** @param {TaskEvent} event */
  read(event) {
    const key = `${event.seq}`;
    switch (event.type) {
      case "text":
      case "thinking":
        return this.#piece(event);
      case "message":
        return this.#message(event);
      case "tool_call":
        [this.#growing, this.#calledSince] = [null, true];
        return void this.#calls.set(
          event.call_id,
          this.#add({ kind: "call", key, call: event, isOpen: true }),
        );
      case "tool_result": {
        const call =
          this.#calls.get(event.call_id) ?? this.#add({ kind: "call", key, isOpen: false });
        this.#calls.delete(event.call_id);
        return void Object.assign(call, { result: event, isOpen: false });
      }
      case "request":
        return void this.#requests.set(
          event.request_id,
          this.#add({ kind: "request", key, request: event }),
        );
      case "answer":
        return this.#answer(event);
      case "setup":
      case "check":
        return this.#scriptChanged(event);
      case "notice":
        return this.#notice(event);
      case "turn_end":
        return this.#turnEnd(event);
      case "status":
        return this.#status(event);
      case "outage":
        if (!event.resumes) return;
        // The task goes on, so the turn's error is only the reason for that.
        if (this.#failure) this.#blocks.delete(this.#failure);
        this.#failure = null;
        return void this.#add({ kind: "outage", key, event });
      case "settings":
        return void this.#add({ kind: "settings", key, event });
      case "merge":
        return void this.#add({ kind: "merge", key, event });
    }
  }

  finish() {
    if (this.#hasFailed && this.#failure) this.#blocks.delete(this.#failure);
    return [...this.#blocks, ...this.#held].filter(
      (block) => block.kind !== "request" || block.answer,
    );
  }

  /** @template {Block} B @param {B} block @returns {B} */
  #add(block) {
    this.#blocks.add(block);
    this.#last = block;
    return block;
  }

  /** What comes in mid-text, such as a message, waits for the paragraph's end. @param {EventOf<"text" | "thinking">} event */
  #piece({ type: kind, text, seq }) {
    const growing = this.#growing;
    if (
      growing?.kind === kind &&
      (growing === this.#last || !startsParagraph(growing.text, text))
    ) {
      growing.text += text;
      return;
    }
    const block = (this.#growing = this.#add({ kind, key: `${seq}`, text }));
    if (kind !== "text") return;
    this.#said = [...(this.#calledSince ? [] : this.#said), /** @type {BlockOf<"text">} */ (block)];
    this.#calledSince = false;
  }

  /** @param {EventOf<"message">} event */
  #message(event) {
    const id = event.message_id;
    const block = this.#messages.get(id) ?? { kind: "message", key: `message ${id}`, event };
    this.#messages.set(id, Object.assign(block, { event }));
    if (this.#blocks.has(block)) return;
    if (event.state === "accepted" && this.#isBusy) return void this.#held.add(block);
    this.#held.delete(block);
    this.#add(block);
    this.#isBusy ||= event.state === "accepted";
  }

  /** @param {EventOf<"answer">} answer */
  #answer(answer) {
    const [block, last] = [this.#requests.get(answer.request_id), this.#last];
    if (!block) return;
    block.answer = answer;
    // A message that served as the answer is shown as that.
    const isSame = last?.kind === "message" && last.event.seq === answer.seq - 1;
    if (isSame && (answer.answer ?? answer.note)?.startsWith(last.event.text))
      this.#blocks.delete(last);
  }

  /** @param {EventOf<"setup" | "check">} event */
  #scriptChanged({ type: name, state, output, seq }) {
    const block = this.#script ?? this.#add({ kind: "script", key: `${seq}`, name, state, output });
    Object.assign(block, { state, output });
    [this.#script, this.#growing] = [state === "running" ? block : null, null];
  }

  /** A running script tells its command, and then lines of its output, in notices. @param {EventOf<"notice">} event */
  #notice(event) {
    const line = /^(?:Setup|Check): (.*)/.exec(event.text)?.[1];
    if (!this.#script || line === undefined)
      this.#add({ kind: "notice", key: `${event.seq}`, event });
    else if (this.#script.command === undefined) this.#script.command = line;
    else {
      const lines = (this.#script.output + (event.output ?? `${line}\n`)).split(/^/m);
      this.#script.output = lines.slice(-RUNNING_LINES).join("");
    }
  }

  /** @param {EventOf<"turn_end">} event */
  #turnEnd(event) {
    const { seq, final, truncated, outcome, error } = event;
    const said = squeezed(this.#said.map(({ text }) => text).join(""));
    // The answer is usually the text that was streamed, of which we may have only the end.
    if (!this.#plain && !said.includes(squeezed(final)) && !(truncated && said)) {
      if (squeezed(final).includes(said))
        for (const block of this.#said) this.#blocks.delete(block);
      this.#add({ kind: "text", key: `answer ${seq}`, text: final });
    }
    this.#endWork(outcome);
    this.#failure = error && this.#add({ kind: "failure", key: `failure ${seq}`, error });
    this.#add({ kind: "turn_end", key: `${seq}`, event });
  }

  /** @param {EventOf<"status">} event */
  #status({ seq, status, reason, error }) {
    const isLive = status === "running" || status === "waiting";
    this.#isBusy = isLive || (status === "queued" && this.#isBusy);
    this.#hasFailed = !!error;
    if (!isLive) this.#endWork(status);
    if (!error) this.#failure = null;
    else if (this.#failure?.error.message !== error.message)
      this.#failure = this.#add({ kind: "failure", key: `${seq}`, error, reason });
  }

  /** Whatever is still open will stay unfinished. @param {string} cause */
  #endWork(cause) {
    for (const call of this.#calls.values()) call.isOpen = false;
    for (const request of this.#requests.values()) request.endedBy ??= cause;
    if (this.#script) this.#script.state = "skipped";
    [this.#script, this.#growing, this.#said] = [null, null, []];
  }
}

/** Whether Markdown can be cut between the two with no change of meaning. @param {string} text @param {string} next */
function startsParagraph(text, next) {
  const fences = text.match(/^\s*(```|~~~)/gm)?.length ?? 0;
  return fences % 2 === 0 && (text.endsWith("\n\n") || next.startsWith("\n\n"));
}

/** CLIs differ in the spacing that they put between the parts of an answer. @param {string} text */
const squeezed = (text) => text.replace(/\s+/g, "");
