/** @file How each block of a conversation looks. */

/** @import { Icon } from "../icons.js" */
/** @import { Block, BlockOf } from "../model/conversation.js" */
/** @import { EventOf, Problem } from "../types.js" */
import { fill, h, keyed } from "../dom.js";
import { capital, headline, joined, limits, moment, spent } from "../format.js";
import { icon } from "../icons.js";
import { Markdown } from "../markdown.js";
import { callout, codeBox, fold, revealed, tailBox } from "../widgets.js";
import { verdict } from "./reply.js";
import { subject } from "./requests.js";

/** A program's output is cut into parts of about this size, so that only the last is laid out again. */
const PART_CHARACTERS = 4096;

/** @type {Record<string, string | undefined>} */
const FATES = { accepted: "Not delivered yet", dropped: "Dropped: the agent did not get it" };
/** @type {Record<string, string | undefined>} */
const ENDINGS = { success: "done", error: "failed" };
/** @type {Record<string, string | undefined>} */
const OUTAGES = { rate_limit: "is limited", auth: "is logged out", billing: "is out of credit" };
/** @type {Record<BlockOf<"script">["state"], Icon>} */
const SCRIPT_ICONS = { running: "running", passed: "success", failed: "error", skipped: "stopped" };

/**
 * Makes a function that shows blocks in `parent`, and touches only those that have changed.
 * @param {HTMLElement} parent
 * @param {boolean} plain Whether text is a program's output, and not Markdown.
 */
export const blockList = (parent, plain) =>
  keyed(
    parent,
    (/** @type {Block} */ block) => block.key,
    ({ kind }) => (kind === "text" || kind === "thinking" ? growing(kind, plain) : redrawn(kind)),
  );

/** @param {"text" | "thinking"} kind @param {boolean} plain */
function growing(kind, plain) {
  const body = kind === "text" && !plain ? new Markdown() : new Output();
  return {
    element: kind === "text" ? body.element : fold("thinking", ["Thinking"], () => [body.element]),
    show: (/** @type {Block} */ block) =>
      "text" in block && block.text !== body.text && body.set(block.text),
  };
}

/** Draws a block anew when it changes. One that the reader has opened stays open. @param {Block["kind"]} kind */
function redrawn(kind) {
  const element = h("div", { "data-kind": kind });
  /** @type {unknown[]} */
  let drawn = [];
  let isTouched = false;
  element.addEventListener("click", () => (isTouched = true));
  /** @param {Block} block */
  const show = (block) => {
    const fields = Object.values(block);
    if (fields.length === drawn.length && fields.every((it, index) => it === drawn[index])) return;
    drawn = fields;
    const [before, hadFocus] = [element.querySelector("details"), element.matches(":focus-within")];
    const scrolled = element.querySelector(".box")?.scrollTop;
    const after = fill(element, draw(block)).querySelector("details");
    if (scrolled) element.querySelector(".box")?.scrollTo({ top: scrolled });
    if (before && after && isTouched) after.open = before.open;
    if (hadFocus) element.querySelector("summary")?.focus({ preventScroll: true });
  };
  return { element, show };
}

/** @param {Block} block */
function draw(block) {
  switch (block.kind) {
    case "message":
      return message(block.event);
    case "call":
      return call(block);
    case "request":
      return settled(block);
    case "script":
      return script(block);
    case "failure":
      return problem(block.error, block.reason);
    case "outage":
      return outage(block.event);
    case "settings":
      return settings(block.event);
    case "notice":
      return notice("info", block.event.text);
    case "merge":
      return notice(
        "merge",
        `Merged into ${block.event.into}, at ${block.event.commit.slice(0, 8)}`,
      );
    case "turn_end": {
      const { turn, outcome, usage, time } = block.event;
      return h(
        "p.turn",
        { title: moment(time) },
        joined(`Turn ${turn} ${ENDINGS[outcome] ?? outcome}`, spent(usage)),
      );
    }
  }
}

/** @param {Icon} symbol @param {string} text */
const notice = (symbol, text) => h("p.notice", icon(symbol), text);

/** @param {Problem} error @param {string?} [reason] */
export function problem(error, reason) {
  // A script's own block has its output.
  const isScript = reason === "setup" || reason === "check_failed";
  const output = !isScript && error.message.split("\n").slice(1).join("\n").trim();
  return callout("error", headline(error), error.hint, output && tailBox(output));
}

/** @param {EventOf<"message">} event */
function message({ text, state, truncated, time }) {
  return h(
    "div.message",
    { title: moment(time), "data-state": state },
    h("div", { tabindex: text.length > 200 && 0 }, text),
    h("small", joined(truncated && "Only its start is shown", FATES[state])),
  );
}

/** @param {BlockOf<"call">} block */
function call({ call, result, isOpen }) {
  const { tool = "other", name = "", summary = "An earlier tool call" } = call ?? {};
  const label = tool === "shell" || summary.startsWith(name) ? summary : `${name} ${summary}`;
  const outcome = result
    ? h(
        "span.outcome",
        { "data-tone": result.outcome === "ok" ? "success" : "error" },
        result.outcome === "ok" ? icon("success", "ok") : result.outcome,
      )
    : isOpen && h("span.outcome.pending", icon("running", "No result yet"));
  return fold("call", [icon(tool), h("code", revealed(label)), outcome], () => [
    (summary.length > 30 || summary.includes("\n")) && h("pre.box.whole", revealed(summary)),
    result?.truncated &&
      h("small", "Only the end is shown. The rest is in stdout.jsonl, under Details."),
    result?.output
      ? codeBox(result.output)
      : h("small", result ? "No output." : isOpen ? "No result yet." : "It gave no result."),
  ]);
}

/** @param {BlockOf<"request">} block */
function settled({ request, answer, endedBy }) {
  if (!answer) return null;
  const { decision, note, rules = [] } = answer;
  const words = note ?? answer.answer;
  const tone = decision && { allow: "success", deny: "error" }[decision];
  const summary = [
    h("span.verdict", { "data-tone": tone }, verdict(answer, endedBy)),
    h("span.gist", words ?? (rules.join(", ") || request.summary)),
  ];
  return fold("settled", summary, () => [...subject(request), words && h("p", words)]);
}

/** @param {BlockOf<"script">} block */
function script({ name, state, command, output }) {
  // Nothing else skips a setup.
  const word = name === "setup" && state === "skipped" ? "stopped" : state;
  const summary = [
    h("span.outcome", { "data-tone": state }, icon(SCRIPT_ICONS[state])),
    h("strong", `${capital(name)} ${word}`),
    h("code", command),
  ];
  const isRunning = state === "running";
  const body = () => [output.trim() ? tailBox(output) : !isRunning && h("small", "No output.")];
  return fold("call.script", summary, body, isRunning || state === "failed");
}

/** @param {EventOf<"outage">} event */
function outage({ outage: { agent, reason, error, retry_at } }) {
  const until = reason === "rate_limit" ? ` until ${moment(retry_at)}` : "";
  const state = OUTAGES[reason] ?? "cannot reach its model";
  return callout("waiting", `\`${agent}\` ${state}${until}. The task goes on.`, error.message);
}

/** @param {EventOf<"settings">} event */
function settings({ agent, model, effort, mode, sandbox, budget, why }) {
  const changes = joined(
    agent && `Now with ${agent}`,
    model && `Model ${model}`,
    effort && `Effort ${effort}`,
    mode && `Now in ${mode} mode`,
    sandbox !== undefined && (sandbox ? "Sandbox on" : "Sandbox off"),
    budget && (limits(budget) ? `Budget ${limits(budget)}` : "No budget"),
  );
  return notice("change", `${changes || "Its settings have changed"}: ${why}`);
}

class Output {
  element = h("div.output");
  text = "";
  #part = this.element.appendChild(h("pre"));
  #length = 0;

  /** @param {string} whole It begins with the text that was there. */
  set(whole) {
    const text = whole.slice(this.text.length);
    const cut = this.#length > PART_CHARACTERS ? text.indexOf("\n") + 1 : 0;
    if (cut) {
      this.#part.append(text.slice(0, cut));
      [this.#part, this.#length] = [this.element.appendChild(h("pre")), 0];
    }
    this.#part.append(text.slice(cut));
    this.#length += text.length - cut;
    this.text = whole;
  }
}
