/** @file The form that answers one request, and the words for how one was answered. */

/** @import { OpenTask } from "../state/open-task.js" */
/** @import { Answer, Request } from "../types.js" */
/** @import { Composer } from "./composer.js" */
import { isRefusal, post } from "../api.js";
import { binder } from "../controls.js";
import { h } from "../dom.js";
import { isScratch } from "../model/places.js";
import { Actions, revealed } from "../widgets.js";

/** @type {Record<string, string | undefined>} */
const ENDINGS = {
  stopped: "Ended by Stop",
  interrupted: "Ended by an interrupt",
  error: "Ended by a failure",
};

/** Such as "Allowed by main". @param {Answer} answer @param {string} [endedBy] How its turn ended. */
export function verdict({ decision, answer, remember, scope, actor, by }, endedBy = "") {
  if (!decision && answer === null) return ENDINGS[endedBy] ?? "Withdrawn";
  if (by === "timeout") return "Denied, as nobody answered in time";
  const allowed = scope ? `Allowed for the ${scope}` : remember ? "Always allowed" : "Allowed";
  return `${decision ? { allow: allowed, deny: "Denied" }[decision] : "Answered"} by ${actor ?? by}`;
}

/** @param {OpenTask} open @param {Request} request */
export const replyDraft = (open, { request_id, rules = [] }) =>
  open.store.draft(`request ${open.id} ${request_id}`, {
    text: "",
    rule: rules[0] ?? "",
    ticked: /** @type {string[]} */ ([]),
  });

/** @param {OpenTask} open @param {Request} request @param {Composer} composer */
export function replyForm(open, request, composer) {
  const reply = new Reply(open, request, composer);
  return h(
    "div.stack",
    request.kind === "question" ? reply.toQuestion() : reply.toApproval(),
    reply.actions.alert,
  );
}

class Reply {
  actions = new Actions();

  /** @param {OpenTask} open @param {Request} request @param {Composer} composer */
  constructor(open, request, composer) {
    this.composer = composer;
    this.open = open;
    this.request = request;
    this.draft = replyDraft(open, request);
    this.bind = binder(open.store, this.draft, open.signal);
  }

  /** Enter in the note denies: text never approves. */
  toApproval() {
    const label = "Reason or note";
    const note = this.bind(
      "text",
      h("input", { placeholder: `${label} (optional)`, "aria-label": label }),
    );
    const deny = this.actions.run(() =>
      this.#answer((note) => ({ decision: "deny", note: note || null })),
    );
    const remember = "Allow this, and the same again for the rest of the task";
    return h(
      "div.stack",
      h(
        "form",
        { onsubmit: deny },
        h("button.primary", { type: "button", onclick: this.#allow(() => ({})) }, "Allow"),
        h(
          "button",
          { type: "button", title: remember, onclick: this.#allow(() => ({ remember: true })) },
          "Always allow",
        ),
        h("button.danger", "Deny"),
        note,
      ),
      this.#rules(),
    );
  }

  /** One suggestion can be edited. Several are for the parts of one command, and go together. */
  #rules() {
    const { rules = [], tool } = this.request;
    if (!rules.length) return null;
    const label = tool === "network" ? "Host to allow" : "Prefix to allow";
    const attributes = { "aria-label": label, autocapitalize: "off", spellcheck: "false" };
    const rule = rules.length === 1 && this.bind("rule", h("input", attributes));
    const hasProject = this.open.store.grant.name === "main" && !isScratch(this.open.now);
    const scopes = hasProject ? ["task", "project"] : ["task"];
    const edited = () => {
      if (rule && !rule.value.trim()) throw new Error(`Fill in “${label}”, or press Allow.`);
      return rule ? rule.value : null;
    };
    const buttons = scopes.map((scope) =>
      h("button", { onclick: this.#allow(() => ({ scope, rule: edited() })) }, `for this ${scope}`),
    );
    const shown = rule ? [rule] : rules.map((it) => h("code", revealed(it)));
    return h("div.rules", h("div", "Allow", ...shown), ...buttons);
  }

  toQuestion() {
    const { options, multiple } = this.request;
    const placeholder = options.length ? "Another answer" : "Your answer";
    const text = this.bind("text", h("input", { placeholder, "aria-label": "Your answer" }));
    const onchange = () =>
      void this.draft.set({ ticked: boxes.filter((box) => box.checked).map((box) => box.value) });
    const boxes = (multiple ? options : []).map((value) =>
      h("input", {
        type: "checkbox",
        value,
        checked: this.draft.value.ticked.includes(value),
        onchange,
      }),
    );
    /** @param {...string} chosen */
    const send = (...chosen) =>
      this.#answer((typed) => ({ answer: [...chosen, typed].filter(Boolean).join(", ") }));
    const onsubmit = this.actions.run(async () => {
      const chosen = this.draft.value.ticked;
      if (!chosen.length && !text.value.trim()) throw new Error("Choose an answer, or type one.");
      await send(...chosen);
    });
    const choices = multiple
      ? boxes.map((box) => h("label.button", box, box.value))
      : options.map((it) =>
          h("button", { type: "button", onclick: this.actions.run(() => send(it)) }, it),
        );
    return h("form", { onsubmit }, ...choices, text, h("button.primary", "Answer"));
  }

  /** @param {() => object} more */
  #allow(more) {
    return this.actions.run(async () => {
      const [message, extras] = [this.draft.value.text.trim(), more()];
      const isTaken = await this.#answer((note) => ({
        decision: "allow",
        note: note || null,
        ...extras,
      }));
      if (!isTaken || !message || this.open.plain) return;
      // An agent is told only the note of a denial, so this one goes to it as a message.
      await this.draft.post(`${this.open.path}/send`, { message, when: "steer" }).catch((error) => {
        this.composer.adopt(message, false);
        throw error;
      });
    });
  }

  /** Returns whether it came in time. @param {(typed: string) => object} bodyWith */
  async #answer(bodyWith) {
    const { path, store, refresh } = this.open;
    const { text } = this.draft.value;
    // First, or the card might go before the reply comes, and its text would count as unsent.
    this.draft.set({ text: "" });
    try {
      await post(`${path}/requests/${this.request.request_id}`, bodyWith(text.trim()));
      return true;
    } catch (error) {
      if (this.actions.alert.isConnected) this.draft.set({ text });
      else this.composer.adopt(text, false);
      if (!isRefusal(error, "already_answered") || !error.answer) throw error;
      store.notify({
        tone: "waiting",
        text: `Your answer came too late. ${verdict(error.answer)}: ${this.request.summary}`,
      });
      return false;
    } finally {
      refresh();
    }
  }
}
