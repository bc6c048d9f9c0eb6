/** @file What the fields of the start form share: the draft, and what the daemon has on offer. */

/** @import { Store } from "../store.js" */
/** @import { Agent, Project } from "../types.js" */
import { binder } from "../controls.js";
import { h } from "../dom.js";
import { byUrgency } from "../model/filter.js";
import { BLANK } from "./draft.js";

/** For text that a phone must not correct. */
export const VERBATIM = { autocapitalize: "off", spellcheck: "false" };

/** @param {string} value */
export const option = (value, name = value) => h("option", { value }, name);

export class StartForm {
  /**
   * @param {Store} store
   * @param {{ agents: Agent[], projects: Project[], usualAgent: string? }} offer
   * @param {AbortSignal} signal
   */
  constructor(store, offer, signal) {
    this.store = store;
    this.offer = offer;
    this.signal = signal;
    this.draft = store.draft("start", BLANK);
    this.bind = binder(store, this.draft, signal);
    if (!this.draft.value.agents.length) this.#takeDefaults();
    // An old draft may name what is no longer on offer.
    this.draft.set({
      agents: this.agents.map(({ name }) => name),
      project: this.project?.name ?? "",
    });
  }

  /** The project that was used last, and its agent. */
  #takeDefaults() {
    const { agents, projects, usualAgent } = this.offer;
    const used = [...this.store.tasks.values()].sort(byUrgency).find((task) => task.project);
    const project = projects.find(({ name }) => name === used?.project) ?? projects.at(0);
    const agent = agents.find(({ name }) => name === (project?.agent ?? usualAgent)) ?? agents[0];
    this.draft.set({ agents: [agent.name], project: project?.name, worktree: !!project?.worktree });
  }

  get project() {
    return this.offer.projects.find(({ name }) => name === this.draft.value.project);
  }

  /** Never empty. */
  get agents() {
    const { agents } = this.offer;
    const chosen = this.draft.value.agents.flatMap((name) =>
      agents.filter((it) => it.name === name),
    );
    return chosen.length ? chosen : [agents[0]];
  }

  get isRace() {
    return this.draft.value.agents.length > 1;
  }

  /** One CLI's name for a model means nothing to another. */
  get takesModel() {
    const [first, ...rest] = this.agents;
    return first.capabilities.model && rest.every((agent) => agent === first);
  }

  /** @template T @param {() => T} select @param {(value: T) => unknown} listener */
  watch(select, listener) {
    this.store.watch(select, listener, this.signal);
  }

  /** @template {HTMLElement} E @param {() => unknown} holds @param {E} element */
  shownIf(holds, element) {
    this.watch(
      () => !holds(),
      (hidden) => (element.hidden = hidden),
    );
    return element;
  }
}
