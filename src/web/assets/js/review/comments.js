/** @file Comments on lines. They are a draft until they go to the agent, as one message. */

/** @import { Comment, Line } from "../model/patch.js" */
/** @import { OpenTask } from "../state/open-task.js" */
import { h, refill } from "../dom.js";
import { count } from "../format.js";
import { icon } from "../icons.js";
import { lineKey, lineName, reviewMessage } from "../model/patch.js";
import { Actions, revealed } from "../widgets.js";

/** @param {{ path: string, line: Line }} comment */
const keyOf = ({ path, line }) => `${path} ${lineKey(line)}`;

export class Review {
  /** For the comments whose line is not on the page: it has changed, or was never loaded. */
  loose = h("div.stack.loose");
  /** @type {Map<string, HTMLElement>} */
  #anchors = new Map();
  /** @type {Map<string, HTMLElement>} */
  #editors = new Map();
  #draft;

  /** @param {OpenTask} open */
  constructor(open) {
    const { store, signal } = open;
    this.#draft = store.draft(`review ${open.id}`, { comments: /** @type {Comment[]} */ ([]) });
    const actions = new Actions();
    const onclick = actions.run(async () => {
      const sent = this.unsent;
      await this.#draft.post(`${open.path}/send`, { message: reviewMessage(sent), when: "steer" });
      this.#change((all) => all.filter((it) => it.text.trim() && !sent.includes(it)));
      if (!signal.aborted) store.setQuery({ tab: "" });
    });
    const send = h("button.primary", { onclick });
    this.bar = h("div.review", actions.alert, send);
    store.watch(
      () => this.#draft.value.comments.map(keyOf).join(),
      () => this.arrange(),
      signal,
    );
    store.watch(
      () => this.unsent.length,
      (number) => {
        this.bar.hidden = !number;
        refill(send, icon("send"), `Send ${count(number, "comment")} to ${open.now.agent}`);
      },
      signal,
    );
  }

  get unsent() {
    return this.#draft.value.comments.filter(({ text }) => text.trim());
  }

  /** Notes the row that comments with this key go under. @param {string} key @param {HTMLElement} row */
  anchor(key, row) {
    this.#anchors.set(key, row);
  }

  /** @param {string} path @param {Line} line */
  begin(path, line) {
    const comment = { path, line, text: "" };
    // One that was left empty was opened by mistake.
    if (!this.#editors.has(keyOf(comment)))
      this.#change((all) => [...all.filter((it) => it.text), comment]);
    this.#editors.get(keyOf(comment))?.querySelector("textarea")?.focus();
  }

  /** Puts each comment under its line. */
  arrange() {
    const [focused, old] = [document.activeElement, this.#editors];
    const { comments } = this.#draft.value;
    this.#editors = new Map(
      comments.map((it) => [keyOf(it), old.get(keyOf(it)) ?? this.#editor(it)]),
    );
    for (const [key, editor] of old) if (!this.#editors.has(key)) editor.remove();
    for (const [key, editor] of this.#editors) {
      const row = this.#anchors.get(key);
      if (!row?.isConnected) this.loose.append(editor);
      else if (row.nextElementSibling !== editor) row.after(editor);
    }
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus();
  }

  /** @param {(comments: Comment[]) => Comment[]} change */
  #change(change) {
    this.#draft.set({ comments: change(this.#draft.value.comments) });
  }

  /** @param {Comment} comment */
  #editor(comment) {
    const [key, place] = [keyOf(comment), `${comment.path}, ${lineName(comment.line)}`];
    const oninput = () =>
      void this.#change((all) =>
        all.map((it) => (keyOf(it) === key ? { ...it, text: text.value } : it)),
      );
    const onclick = () => this.#change((all) => all.filter((it) => keyOf(it) !== key));
    const text = h(
      "textarea",
      { rows: 2, "aria-label": place, placeholder: "What should change?", oninput },
      comment.text,
    );
    return h(
      "div.comment",
      h(
        "p.quote",
        h("strong", revealed(place)),
        h("code", revealed(comment.line.text.slice(0, 300))),
      ),
      text,
      h("button.quiet", { "aria-label": "Remove the comment", onclick }, icon("close")),
    );
  }
}
