/** @file Merge and Push, and what to do when a merge is refused. */

/** @import { OpenTask } from "../state/open-task.js" */
/** @import { Merged, Task } from "../types.js" */
/** @import { Review } from "./comments.js" */
import { isRefusal, post } from "../api.js";
import { binder } from "../controls.js";
import { fill, h, refill } from "../dom.js";
import { count, isFinished, isMerged } from "../format.js";
import { icon } from "../icons.js";
import { Actions, callout, failure, field, fold, revealed, tailBox } from "../widgets.js";

/** @typedef {{ branch: string, remote: string, url: string? }} Pushed */

/** @param {OpenTask} open @param {Review?} review */
export function landing(open, review) {
  const { read_only, no_merge } = open.store.grant;
  return !!open.now.worktree && !read_only && !no_merge && new Landing(open, review).element;
}

class Landing {
  #actions = new Actions((error) => this.#explain(error));
  #outcome = h("div.alert", { role: "status" });
  #draft;
  #lastPush;
  #open;

  /** @param {OpenTask} open @param {Review?} review */
  constructor(open, review) {
    const { store, signal } = open;
    this.#open = open;
    this.#draft = store.draft(`landing ${open.id}`, {
      into: "",
      message: "",
      squash: false,
      remote: "",
      pull_request: false,
    });
    this.#lastPush = store.draft(`pushed ${open.id}`, {
      turn: 0,
      pushed: /** @type {Pushed?} */ (null),
    });
    this.#showPush();
    /** @param {string} verb @param {() => Promise<void>} work */
    const unlessInReview = (verb, work) =>
      this.#actions.run(async () => {
        const unsent = review?.unsent.length;
        if (!unsent || confirm(`${verb} without sending your ${count(unsent, "comment")}?`))
          await work();
      });
    const state = h("p");
    const merge = h(
      "button.primary",
      { onclick: unlessInReview("Merge", () => this.#merge(false)) },
      icon("merge"),
      "Merge",
    );
    const push = h(
      "button",
      { hidden: store.grant.no_answer, onclick: unlessInReview("Push", () => this.#push()) },
      icon("send"),
      "Push",
    );
    const show = () => {
      const task = open.now;
      merge.disabled = push.disabled = !isFinished(task) && task.status !== "idle";
      refill(
        state,
        merge.disabled ? "It can be merged once it has finished." : this.#describe(task),
      );
      // What was said of earlier work no longer holds.
      if (merge.disabled) for (const stale of [this.#outcome, this.#actions.alert]) fill(stale);
    };
    open.watch(show);
    store.watch(() => this.#into(), show, signal);
    this.element = h(
      "section.card.landing",
      { "aria-label": "Merge or push" },
      h("div.toolbar", state, push, merge),
      fold(
        "options",
        ["Options"],
        () => this.#options(),
        Object.values(this.#draft.value).some(Boolean),
      ),
      this.#outcome,
      this.#actions.alert,
    );
  }

  #into() {
    return this.#draft.value.into.trim() || (this.#open.now.worktree?.onto ?? "the base branch");
  }

  /** @param {Task} task */
  #describe(task) {
    const { check, merged } = task;
    if (merged && isMerged(task))
      return h(
        "span",
        "Merged into ",
        h("code", merged.into),
        ", at ",
        h("code", merged.commit.slice(0, 8)),
      );
    return h(
      "span",
      "Merge into ",
      h("code", this.#into()),
      check ? ", if the result passes the check." : ".",
    );
  }

  #options() {
    const bind = binder(this.#open.store, this.#draft, this.#open.signal);
    /** @param {string | undefined} placeholder */
    const name = (placeholder) =>
      h("input", { placeholder, autocapitalize: "off", spellcheck: "false" });
    const box = () => h("input", { type: "checkbox" });
    return [
      field("Branch to merge into", bind("into", name(this.#open.now.worktree?.onto))),
      field(
        "Commit message",
        bind("message", h("textarea", { rows: 2, placeholder: "The task's title and its answer" })),
      ),
      h("label.check", bind("squash", box()), "Squash into one commit"),
      field("Remote to push to", bind("remote", name("The branch's own, or origin"))),
      h("label.check", bind("pull_request", box()), "Open a pull request with the push"),
    ];
  }

  /**
   * @template T
   * @param {string} doing
   * @param {() => Promise<T>} work
   */
  #showing(doing, work) {
    fill(this.#outcome, h("p.progress", { "data-tone": "running" }, icon("running"), doing));
    return work().finally(() => fill(this.#outcome));
  }

  /** @param {boolean} resolve Whether a conflict goes to the agent. */
  async #merge(resolve) {
    const { into, message, squash } = this.#draft.value;
    const body = { into: into.trim() || null, message: message.trim() || null, squash, resolve };
    const doing = this.#open.now.check
      ? "Merging, and running the check on the result…"
      : "Merging…";
    /** @type {Merged | Task} */
    const reply = await this.#showing(doing, () => post(`${this.#open.path}/merge`, body));
    if ("commit" in reply)
      fill(this.#outcome, callout("success", `The work is now in \`${reply.into}\`.`));
    else this.#watchAgent();
    this.#open.refresh();
  }

  async #push() {
    const { remote, pull_request } = this.#draft.value;
    const body = { remote: remote.trim() || null, pull_request };
    /** @type {Pushed} */
    const pushed = await this.#showing("Pushing…", () => post(`${this.#open.path}/push`, body));
    this.#lastPush.set({ turn: this.#open.now.turn, pushed });
    this.#showPush();
  }

  #showPush() {
    const { turn, pushed } = this.#lastPush.value;
    if (!pushed || turn !== this.#open.now.turn) return;
    const href = pushed.url?.match(/^https?:\/\/.*/)?.[0];
    const link =
      href &&
      h("p", h("a", { href, target: "_blank", rel: "noreferrer" }, "Open the pull request"));
    fill(
      this.#outcome,
      callout("success", `Pushed \`${pushed.branch}\` to \`${pushed.remote}\`.`, null, link),
    );
  }

  #watchAgent() {
    if (!this.#open.signal.aborted) this.#open.store.setQuery({ tab: "" });
  }

  /** @param {unknown} error */
  #explain(error) {
    if (!isRefusal(error, "conflict", "dirty", "check_failed")) return failure(error);
    const { now, plain, path } = this.#open;
    const files = h("ul", null, ...error.files.map((file) => h("li", h("code", revealed(file)))));
    /** @param {string} label @param {() => Promise<void>} work */
    const handOver = (label, work) =>
      !plain && h("button.primary", { onclick: this.#actions.run(work) }, label);
    if (error.code === "conflict")
      return callout(
        "waiting",
        `The task and \`${this.#into()}\` have both changed the same part of ${count(error.files.length, "file")}.`,
        `Nothing was merged.${plain ? "" : " The agent can combine both changes in its own worktree; you then review and merge again."}`,
        files,
        handOver(`Let ${now.agent} resolve it`, () => this.#merge(true)),
      );
    if (error.code === "dirty")
      return callout(
        "waiting",
        "The merge would overwrite files of yours that are not committed.",
        "Nothing was merged. Commit, stash or move them, and merge again.",
        files,
      );
    const [first, ...output] = error.message.split("\n");
    const cause = first.split(";")[0];
    const message = `Your work was not merged: ${cause}. Find the cause and mend it.\n\n${output.join("\n")}`;
    return callout(
      "error",
      `${cause}.`,
      "Nothing was merged.",
      output.join("").trim() && tailBox(output.join("\n")),
      handOver(`Send this to ${now.agent}`, async () => {
        await this.#draft.post(`${path}/send`, { message, when: "steer" });
        this.#watchAgent();
      }),
    );
  }
}
