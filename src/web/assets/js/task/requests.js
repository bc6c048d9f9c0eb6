/** @file The approvals and questions that a task is waiting on. */

/** @import { OpenTask } from "../state/open-task.js" */
/** @import { Request } from "../types.js" */
/** @import { Composer } from "./composer.js" */
import { every, h, keyed, refill } from "../dom.js";
import { count, span } from "../format.js";
import { icon } from "../icons.js";
import { parsePatch } from "../model/patch.js";
import { revealed, sentence } from "../widgets.js";
import { replyDraft, replyForm } from "./reply.js";

/** Beyond this many lines a patch is still whole, but has no colours. */
const COLOURED_LINES = 5000;
/** For so long after the cards have changed, a press was meant for what stood there before. */
const SETTLING_MS = 600;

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

/** @param {OpenTask} open @param {Composer?} composer */
export function requestCards(open, composer) {
  const cards = h("div.cards-asking", { "aria-live": "polite" });
  const show = keyed(
    cards,
    (/** @type {Request} */ it) => it.request_id,
    (it) => ({ element: card(open, it, composer) }),
  );
  const element = scrolling(cards);
  const settle = ignorePresses(cards);
  const countDown = () => {
    for (const time of cards.querySelectorAll("time"))
      refill(time, `${span(Date.parse(time.dateTime) - Date.now(), 1)} left`);
  };
  /** @type {Request[]} */
  let shown = [];
  const change = () => {
    const [{ requests }, focused] = [open.now, document.activeElement];
    const gone = shown.filter((old) => !requests.some((it) => it.request_id === old.request_id));
    show((shown = requests));
    element.hidden = !requests.length;
    // What was being typed for a request that someone else has settled is not lost, nor is the focus.
    const typed = gone.map((request) => replyDraft(open, request).value.text).filter(Boolean);
    const lostFocus = focused?.isConnected === false;
    composer?.adopt(typed.join("\n"), lostFocus && focused instanceof HTMLInputElement);
    if (lostFocus && document.activeElement === document.body) element.focus();
    settle();
    countDown();
  };
  open.store.watch(() => open.now.requests.map((it) => it.request_id).join(), change, open.signal);
  every(1000, countDown, open.signal);
  return element;
}

/** Makes a function that disables the buttons for a moment, without taking the focus from them. @param {HTMLElement} cards */
function ignorePresses(cards) {
  let timer = 0;
  /** @param {Event} event */
  const block = (event) => {
    const button = event.target instanceof Element && event.target.closest("[aria-disabled]");
    // Enter in a card's own field also comes as a click, and is meant for that card.
    if (!button || button.closest("form")?.querySelector(":scope > input:focus")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  cards.addEventListener("click", block, { capture: true });
  /** @param {"true"?} state */
  const mark = (state) =>
    cards.querySelectorAll("button").forEach((it) => (it.ariaDisabled = state));
  return () => {
    mark("true");
    clearTimeout(timer);
    timer = setTimeout(() => mark(null), SETTLING_MS);
  };
}

/** A card is never cut: its buttons come after its last line, and a cue says that there is more. @param {HTMLElement} cards */
function scrolling(cards) {
  const end = h("div.end");
  const onclick = () => void element.scrollTo({ top: element.scrollHeight });
  const cue = h("button.cue", { hidden: true, onclick }, icon("down"), "More below");
  const element = h("div.requests", { tabindex: -1 }, cards, h("div.cue-place", cue), end);
  const observer = new IntersectionObserver(
    (entries) => (cue.hidden = entries.at(-1)?.isIntersecting ?? true),
    { root: element, rootMargin: "16px" },
  );
  observer.observe(end);
  return element;
}

/** The whole command, patch or question, and where it applies. @param {Request} request @param {string} [worktree] Its path. */
export function subject({ kind, tool, detail, cwd }, worktree) {
  if (kind === "question") return [h("p.question", detail)];
  const place = cwd === worktree ? "the task's worktree" : cwd && h("code", revealed(cwd));
  const isPatch = tool === "edit" && detail.split("\n").length <= COLOURED_LINES;
  const lines = isPatch
    ? parsePatch(detail).map(({ change, text }) =>
        h("span.line", { "data-change": change }, revealed(text)),
      )
    : [revealed(detail)];
  return [h("pre.box.whole", null, ...lines), place && h("p.why", { title: cwd }, "In ", place)];
}

/** @param {OpenTask} open @param {Request} request @param {Composer?} composer */
function card(open, request, composer) {
  const { kind, tool, detail, why, expires_at } = request;
  const mayAnswer = composer && !open.store.grant.no_answer;
  const wish = kind === "question" ? "has a question" : `wants to ${WISHES[tool] ?? WISHES.other}`;
  const lines = detail.trimEnd().split("\n").length;
  const length = kind !== "question" && lines > 3 && h("small", ` ${count(lines, "line")}`);
  const expiry =
    expires_at &&
    h("time", {
      datetime: expires_at,
      title: "It is denied if nobody answers in time",
      "aria-live": "off",
    });
  return h(
    "section.request",
    { "data-tone": "waiting" },
    h("div.ask", icon("waiting"), h("h2", `${open.now.agent} ${wish}`, length), expiry),
    ...subject(request, open.now.worktree?.path),
    why && h("p.why", sentence(why)),
    mayAnswer ? replyForm(open, request, composer) : h("p.why", "This token may not answer."),
  );
}
