/**
 * @file The box that sends a message to a task.
 *
 * What a text is for is settled when its first letter is typed: it answers the question that is
 * open then, or else it is a message. So a request that arrives meanwhile cannot take it.
 */

/** @import { OpenTask } from "../state/open-task.js" */
import { post, Refusal } from "../api.js";
import { binder } from "../controls.js";
import { h, refill } from "../dom.js";
import { icon } from "../icons.js";
import { Actions, submitOnCtrlEnter } from "../widgets.js";

const BLANK = {
  message: "",
  question: 0,
  /** It was posted as that answer, and no reply came. A repeat must go to the same place. */
  isPosted: false,
};

export class Composer {
  #text = h("textarea", { rows: 1, required: true, "aria-label": "Message" });
  #actions = new Actions();
  #draft;
  #open;

  /** @param {OpenTask} open */
  constructor(open) {
    const { store, signal } = open;
    this.#open = open;
    this.#draft = store.draft(`message ${open.id}`, BLANK);
    this.#text.addEventListener("input", () => {
      this.#draft.set({ isPosted: false });
      this.#draft.set({ question: this.#question() });
    });
    binder(store, this.#draft, signal)("message", this.#text);

    /** @param {string} name @param {"next" | "interrupt"} when @param {string} title */
    const other = (name, when, title) =>
      h("button.quiet", { type: "button", title, onclick: this.#send(when) }, name);
    const whileBusy = [
      other("Queue", "next", "Send it when this turn has ended"),
      other("Interrupt", "interrupt", "End this turn, and go on with the message"),
    ];
    const submit = h("button.primary", { title: "Ctrl+Enter" });
    const show = () => {
      const { status, agent } = open.now;
      const isBusy = status === "running" || status === "waiting";
      const invitation = isBusy || status === "queued" ? `Message ${agent}…` : "Follow up…";
      for (const button of whileBusy) button.hidden = !isBusy;
      this.#text.placeholder = this.#question() ? "Answer the question…" : invitation;
      refill(submit, icon("send"), this.#question() ? "Send answer" : "Send");
    };
    open.watch(show);
    store.watch(() => this.#question(), show, signal);
    const form = h(
      "form.composer",
      { onsubmit: this.#send("steer"), onkeydown: submitOnCtrlEnter },
      this.#text,
      h("div", null, ...whileBusy, submit),
    );
    this.element = h("div", this.#actions.alert, form);
  }

  /** Takes over a text that has lost its own field. @param {string} text @param {boolean} focus */
  adopt(text, focus) {
    if (text)
      this.#draft.set({
        message: `${this.#draft.value.message}\n${text}`.trimStart(),
        question: 0,
        isPosted: false,
      });
    if (focus) this.#text.focus();
  }

  /** The id of the open question that the text is for, or 0. */
  #question() {
    const { message, question, isPosted } = this.#draft.value;
    if (isPosted) return question;
    const { now, store } = this.#open;
    const asked = now.requests.find(
      (it) => it.kind === "question" && (!message || it.request_id === question),
    );
    return asked && !store.grant.no_answer ? asked.request_id : 0;
  }

  /** @param {number} question @param {string} answer */
  async #answer(question, answer) {
    this.#draft.set({ isPosted: true });
    await post(`${this.#open.path}/requests/${question}`, { answer }).catch((error) => {
      if (error instanceof Refusal) this.#draft.set({ isPosted: false });
      throw error;
    });
  }

  /** @param {"steer" | "next" | "interrupt"} when */
  #send(when) {
    return this.#actions.run(async () => {
      if (!this.#text.reportValidity()) return;
      const [{ message }, { path }, question] = [this.#draft.value, this.#open, this.#question()];
      if (question && when === "steer") await this.#answer(question, message);
      else await this.#draft.post(`${path}/send`, { message, when });
      // More may have been typed while that took.
      const typed = this.#draft.value.message;
      this.#draft.set({
        ...BLANK,
        message: typed.startsWith(message) ? typed.slice(message.length) : typed,
      });
      this.#open.refresh();
    });
  }
}
