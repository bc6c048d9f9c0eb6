/** @file Turns events, in order, into the blocks of a conversation. The first may be any event. */

/** @import { EventOf, TaskEvent } from "../types.js" */
import { fill, h } from "../dom.js";
import { joined, moment, spent } from "../format.js";
import { icon } from "../icons.js";
import { Markdown } from "../markdown.js";
import { codeBox, fold } from "../widgets.js";
import { subject } from "./requests.js";

/** A program's output is cut into parts of about this size, so that only the last is laid out again. */
const PART_CHARACTERS = 4096;

/** @type {Record<string, string>} */
const FATES = {
  accepted: "Not delivered yet",
  delivered: "",
  dropped: "Dropped: the agent did not get it",
};
/** @type {Record<string, string>} */
const ENDINGS = {
  success: "done",
  error: "failed",
  interrupted: "interrupted",
  stopped: "stopped",
};

export class Blocks {
  element = h("div.blocks");
  /** The block that the next piece of its type joins. @type {{ type: string, block: Markdown | Output }?} */
  #growing = null;
  /** The turn's text since its last tool call. @type {Markdown?} */
  #lastWords = null;
  /** What later events complete, by their id. @type {Map<string, (event: never) => void>} */
  #open = new Map();
  #plain;

  /** @param {boolean} plain Whether text is a program's output, and not Markdown. */
  constructor(plain) {
    this.#plain = plain;
  }

  /** @param {TaskEvent} event */
  add(event) {
    switch (event.type) {
      case "text":
      case "thinking":
        return this.#piece(event);
      case "message":
        if (!this.#complete(`message ${event.message_id}`, event)) this.#message(event);
        return;
      case "tool_call":
        return this.#call(event);
      case "tool_result":
        if (this.#complete(`call ${event.call_id}`, event)) return;
        this.#call({
          call_id: event.call_id,
          tool: "other",
          name: "",
          summary: "An earlier tool call",
        });
        return void this.#complete(`call ${event.call_id}`, event);
      case "request":
        return this.#request(event);
      case "answer":
        return void this.#complete(`request ${event.request_id}`, event);
      case "turn_end":
        return this.#turnEnd(event);
      case "notice":
        return this.#append(h("p.notice", icon("info"), event.text));
    }
  }

  /** @param {HTMLElement} block */
  #append(block) {
    this.#growing = null;
    this.element.append(block);
  }

  /** @param {string} id @param {TaskEvent} event */
  #complete(id, event) {
    const complete = this.#open.get(id);
    this.#open.delete(id);
    complete?.(/** @type {never} */ (event));
    return !!complete;
  }

  /** @param {EventOf<"text" | "thinking">} event */
  #piece({ type, text }) {
    if (this.#growing?.type !== type) {
      const block = type === "text" && !this.#plain ? new Markdown() : new Output();
      if (block instanceof Markdown) this.#lastWords = block;
      this.#append(
        type === "text" ? block.element : fold("thinking", ["Thinking"], () => [block.element]),
      );
      this.#growing = { type, block };
    }
    this.#growing.block.append(text);
  }

  /** @param {EventOf<"message">} event */
  #message(event) {
    const fate = h("small");
    /** @param {EventOf<"message">} event */
    const settle = ({ state }) =>
      fill(fate, joined(event.truncated && "Only its start is shown", FATES[state]));
    settle(event);
    this.#open.set(`message ${event.message_id}`, settle);
    this.#append(
      h(
        "div.message",
        { title: moment(event.time) },
        h("div", { tabindex: event.text.length > 200 && 0 }, event.text),
        fate,
      ),
    );
  }

  /** @param {Pick<EventOf<"tool_call">, "call_id" | "tool" | "name" | "summary">} call */
  #call({ call_id, tool, name, summary }) {
    /** @type {EventOf<"tool_result"> | undefined} */
    let result;
    const [state, output] = [h("span.outcome.pending", icon("running", "No result yet")), h("div")];
    const showOutput = () =>
      fill(
        output,
        result?.truncated &&
          h("small", "Only the end is shown. The rest is in stdout.jsonl, under Details."),
        result?.output
          ? codeBox(result.output)
          : h("small", result ? "No output." : "No result yet."),
      );
    const label = tool === "shell" || summary.startsWith(name) ? summary : `${name} ${summary}`;
    const kind = tool === "network" || tool === "outside" ? "other" : tool;
    const block = fold("call", [icon(kind), h("code", label), state], () => [
      (summary.length > 60 || summary.includes("\n")) && codeBox(summary),
      showOutput(),
    ]);
    this.#open.set(`call ${call_id}`, (/** @type {EventOf<"tool_result">} */ event) => {
      result = event;
      const tone = event.outcome === "ok" ? "success" : "error";
      state.replaceWith(
        h(
          "span.outcome",
          { "data-tone": tone },
          tone === "success" ? icon(tone, "ok") : event.outcome,
        ),
      );
      if (output.hasChildNodes()) showOutput();
    });
    this.#lastWords = null;
    this.#append(block);
  }

  /** While it is open, its card stands for it. @param {EventOf<"request">} request */
  #request(request) {
    const place = h("div", { hidden: true });
    this.#open.set(`request ${request.request_id}`, (/** @type {EventOf<"answer">} */ answer) => {
      const { decision, remember, scope, note, actor, by } = answer;
      const once = remember ? "Always allowed" : "Allowed";
      const allowed = scope ? `Allowed for the ${scope}` : once;
      const verdict = decision
        ? { allow: allowed, deny: "Denied" }[decision]
        : answer.answer === null
          ? "Withdrawn"
          : "Answered";
      const said = h(
        "span.verdict",
        { "data-tone": decision && { allow: "success", deny: "error" }[decision] },
        `${verdict} by ${actor ?? by}`,
      );
      place.replaceWith(
        fold("settled", [said, h("span.gist", note ?? answer.answer ?? request.summary)], () => [
          subject(request),
          (note ?? answer.answer) && h("p", note ?? answer.answer),
        ]),
      );
    });
    this.#append(place);
  }

  /** @param {EventOf<"turn_end">} event */
  #turnEnd({ turn, outcome, final, usage, error, time }) {
    // The answer is usually the text that has just been streamed.
    if (!this.#plain && final.trim() && !this.#lastWords?.text.includes(final.trim())) {
      if (this.#lastWords && final.includes(this.#lastWords.text.trim()))
        this.#lastWords.element.remove();
      this.#append(new Markdown(final).element);
    }
    for (const pending of this.element.querySelectorAll(".pending"))
      pending.classList.add("abandoned");
    this.#lastWords = null;
    this.#append(
      h(
        "p.turn",
        { title: joined(moment(time), error?.message) },
        joined(`Turn ${turn} ${ENDINGS[outcome] ?? outcome}`, spent(usage)),
      ),
    );
  }
}

class Output {
  element = h("div.output");
  #part = this.element.appendChild(h("pre"));
  #length = 0;

  /** @param {string} text */
  append(text) {
    const cut = this.#length > PART_CHARACTERS ? text.indexOf("\n") + 1 : 0;
    if (cut) {
      this.#part.append(text.slice(0, cut));
      [this.#part, this.#length] = [this.element.appendChild(h("pre")), 0];
    }
    this.#part.append(text.slice(cut));
    this.#length += text.length - cut;
  }
}
