/** @file The approvals and questions that a task is waiting on. */

/** @import { Grant, Request } from "../types.js" */
/** @import { LiveTask } from "./page.js" */
import { post } from "../api.js";
import { arrange, every, h, refill } from "../dom.js";
import { count, span } from "../format.js";
import { icon } from "../icons.js";
import { Actions, codeBox, sentence } from "../widgets.js";

/** Characters that are invisible or reorder others, and so could disguise a command. */
const UNSEEN = /((?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u;
/** Beyond this many lines a patch is still whole, but has no colours. */
const COLOURED_LINES = 5000;

const WISHES = {
  shell: "run a command",
  read: "read a file",
  edit: "edit a file",
  search: "search files",
  fetch: "use the web",
  network: "connect to a host",
  outside: "run a command outside the sandbox",
  other: "use a tool",
};

/** @param {LiveTask} live @param {Grant} grant */
export function requestCards(live, grant) {
  const element = h("div.requests", { "aria-live": "polite" });
  /** Kept from one status to the next, with what has been typed into them. @type {Map<number, HTMLElement>} */
  let cards = new Map();
  const countDown = () => {
    for (const time of element.querySelectorAll("time"))
      refill(time, `${span(Date.parse(time.dateTime) - Date.now(), 1)} left`);
  };
  live.watch(({ requests }) => {
    cards = new Map(
      requests.map((it) => [it.request_id, cards.get(it.request_id) ?? card(live, it, grant)]),
    );
    arrange(element, [...cards.values()]);
    countDown();
  });
  every(1000, countDown, live.signal);
  return element;
}

/** The whole command, patch or question. @param {Request} request */
export function subject({ kind, tool, detail }) {
  if (kind === "question") return h("p.question", detail);
  const lines = detail.split("\n");
  if (tool !== "edit" || lines.length > COLOURED_LINES) return codeBox(revealed(detail));
  const patch = lines.map((line) => {
    const change = /^(\+\+\+ |--- |@@)/.test(line)
      ? "hunk"
      : { "+": "added", "-": "removed" }[line[0]];
    return h("span.line", { "data-change": change }, revealed(line));
  });
  return codeBox(...patch);
}

/** @param {string} text */
function revealed(text) {
  const fragment = document.createDocumentFragment();
  text.split(UNSEEN).forEach((part, index) => {
    fragment.append(
      index % 2
        ? h("mark", `U+${part.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`)
        : part,
    );
  });
  return fragment;
}

/** @param {LiveTask} live @param {Request} request @param {Grant} grant */
function card(live, request, grant) {
  const mayAnswer = !grant.read_only && !grant.no_answer;
  const actions = new Actions();
  /** @param {() => object} body */
  const answer = (body) =>
    actions.run(() =>
      post(`${live.path}/requests/${request.request_id}`, body()).finally(live.refresh),
    );
  const isQuestion = request.kind === "question";
  const title = `${live.now.agent} ${isQuestion ? "has a question" : `wants to ${WISHES[request.tool] ?? WISHES.other}`}`;
  // Its box scrolls, so say that there is more than meets the eye.
  const lines = request.detail.trimEnd().split("\n").length;
  const length = !isQuestion && lines > 3 && h("small", ` ${count(lines, "line")}`);
  const expiry =
    request.expires_at &&
    h("time", {
      datetime: request.expires_at,
      title: "It is denied if nobody answers in time",
      "aria-live": "off",
    });
  return h(
    "section.request",
    { "data-tone": "waiting" },
    h("div.ask", icon("waiting"), h("h2", title, length), expiry),
    subject(request),
    request.why && h("p.why", sentence(request.why)),
    mayAnswer
      ? (isQuestion ? questionForm : approvalForm)(request, answer, grant)
      : h("p.why", "This token may not answer."),
    actions.alert,
  );
}

/** @typedef {(request: Request, answer: (body: () => object) => (event: Event) => void, grant: Grant) => HTMLElement} Form */

/** Enter in the note denies: text never approves. @type {Form} */
const approvalForm = ({ rules = [] }, answer, grant) => {
  const note = h("input", {
    placeholder: "Reason for denying (optional)",
    "aria-label": "Reason for denying",
  });
  const remember = "Allow this, and the same again for the rest of the task";
  const scopes = grant.name === "main" ? ["task", "project"] : ["task"];
  const fromNowOn = scopes.map((scope) =>
    h("button", { type: "button", onclick: answer(() => ({ scope })) }, `for this ${scope}`),
  );
  return h(
    "form",
    { onsubmit: answer(() => ({ decision: "deny", note: note.value.trim() || null })) },
    h(
      "button.primary",
      { type: "button", onclick: answer(() => ({ decision: "allow" })) },
      "Allow",
    ),
    h(
      "button",
      {
        type: "button",
        title: remember,
        onclick: answer(() => ({ decision: "allow", remember: true })),
      },
      "Always allow",
    ),
    h("button.danger", "Deny"),
    note,
    rules.length > 0 &&
      h("p.rules", "Allow", ...rules.map((rule) => h("code", revealed(rule))), ...fromNowOn),
  );
};

/** @type {Form} */
const questionForm = ({ options }, answer) => {
  const text = h("input", {
    required: true,
    placeholder: options.length ? "Another answer" : "Your answer",
    "aria-label": "Your answer",
  });
  const choices = options.map((option) =>
    h("button.option", { type: "button", onclick: answer(() => ({ answer: option })) }, option),
  );
  return h(
    "form",
    { onsubmit: answer(() => ({ answer: text.value })) },
    ...choices,
    text,
    h("button.primary", "Answer"),
  );
};
