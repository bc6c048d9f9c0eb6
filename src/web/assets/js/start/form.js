/** @file The fields of the start form. They offer only what the agents and the token can do. */

/** @import { Draft } from "../state/draft.js" */
/** @import { Store } from "../store.js" */
/** @import { Agent, Cluster, Project } from "../types.js" */
/** @import { Start } from "./draft.js" */
import { get } from "../api.js";
import { binder } from "../controls.js";
import { fill, h, refill } from "../dom.js";
import { icon } from "../icons.js";
import { byUrgency } from "../model/filter.js";
import { isWider, MODE_ORDER, MODES, settleMode } from "../model/modes.js";
import { origins } from "../model/places.js";
import { isCodingCli } from "../pages/doctor.js";
import { callout, field, fold } from "../widgets.js";
import { BLANK, LABELS } from "./draft.js";

const MOST_ENTRIES = 16;
const VERBATIM = { autocapitalize: "off", spellcheck: "false" };

/** @typedef {{ agents: Agent[], projects: Project[], usualAgent: string? }} Offer */

/** @param {string} value */
const option = (value, name = value) => h("option", { value }, name);

export class StartForm {
  #store;
  #offer;
  #bind;
  #signal;

  /** @param {Store} store @param {Draft<Start>} draft @param {Offer} offer @param {AbortSignal} signal */
  constructor(store, draft, offer, signal) {
    this.draft = draft;
    this.#store = store;
    this.#offer = offer;
    this.#signal = signal;
    this.#bind = binder(store, draft, signal);
    this.#fillIn();
    const prompt = this.#bind("prompt", h("textarea", { rows: 5, required: true }));
    this.#watch(
      () => this.#agents()[0],
      ({ name }) =>
        (prompt.placeholder = name === "shell" ? "A bash script" : `What should ${name} do?`),
    );
    this.fields = [
      field(LABELS.prompt, prompt),
      this.#where(),
      this.#who(),
      this.#modes(),
      ...this.#work(),
      this.#more(),
    ];
  }

  takesModel() {
    const [first, ...rest] = this.#agents();
    return first.capabilities.model && rest.every((agent) => agent === first);
  }

  /** @template T @param {() => T} select @param {(value: T) => unknown} listener */
  #watch(select, listener) {
    this.#store.watch(select, listener, this.#signal);
  }

  /** @template {HTMLElement} E @param {() => unknown} holds @param {E} element */
  #shownIf(holds, element) {
    this.#watch(
      () => !holds(),
      (hidden) => (element.hidden = hidden),
    );
    return element;
  }

  #project() {
    return this.#offer.projects.find(({ name }) => name === this.draft.value.project);
  }

  /** Never empty. */
  #agents() {
    const { agents } = this.#offer;
    const chosen = this.draft.value.agents.flatMap((name) =>
      agents.filter((it) => it.name === name),
    );
    return chosen.length ? chosen : [agents[0]];
  }

  #isRace = () => this.draft.value.agents.length > 1;

  /** Gives a new draft its defaults, and takes from an old one what is no longer on offer. */
  #fillIn() {
    const { agents, projects, usualAgent } = this.#offer;
    if (!this.draft.value.agents.length) {
      const used = [...this.#store.tasks.values()]
        .sort(byUrgency)
        .find((task) => task.project)?.project;
      const project = projects.find(({ name }) => name === used) ?? projects.at(0);
      const agent = agents.find(({ name }) => name === (project?.agent ?? usualAgent)) ?? agents[0];
      this.draft.set({
        agents: [agent.name],
        project: project?.name ?? "",
        worktree: !!project?.worktree,
      });
    }
    this.draft.set({
      agents: this.#agents().map(({ name }) => name),
      project: this.#project()?.name ?? "",
    });
    if (this.#store.route.query.race && !this.#isRace()) this.#addEntry();
    this.#store.setQuery({ race: "" });
  }

  #where() {
    const { projects } = this.#offer;
    const elsewhere = !this.#store.grant.project && option("", "Another directory");
    const project = this.#bind(
      "project",
      h("select", null, ...projects.map(({ name }) => option(name)), elsewhere),
    );
    project.addEventListener("change", () => {
      const { agent, worktree = false } = this.#project() ?? {};
      const isOffered = this.#offer.agents.some(({ name }) => name === agent);
      this.draft.set({
        worktree,
        ...(agent && isOffered && !this.#isRace() && { agents: [agent] }),
      });
    });
    const path = h("code");
    this.#watch(
      () => this.#project(),
      (project) => fill(path, project?.path),
    );

    const cwd = this.#bind(
      "cwd",
      h("input", { list: "directories", placeholder: "A new scratch directory", ...VERBATIM }),
    );
    const known = new Set([...this.#store.grant.roots, ...origins(this.#store.tasks.values())]);
    const directories = h(
      "datalist",
      { id: "directories" },
      ...[...known].slice(0, 20).map((it) => option(it, "")),
    );
    return h(
      "div.across",
      projects.length > 0 && field(LABELS.project, project, path),
      this.#shownIf(() => !this.#project(), field(LABELS.cwd, cwd)),
      this.#node(),
      directories,
    );
  }

  /** Appears once it is known that there is a cluster: the form does not wait for that. */
  #node() {
    const element = h("div", { hidden: true });
    /** @param {Cluster} cluster */
    const offer = ({ node, nodes }) => {
      if (!node) return this.draft.value.node && this.draft.set({ node: "" });
      const options = nodes.map(({ name, online, draining }) =>
        option(name, name + (online ? (draining ? " (draining)" : "") : " (away)")),
      );
      fill(
        element,
        field(LABELS.node, this.#bind("node", h("select", option("", "Any"), ...options))),
      ).hidden = false;
    };
    get("v1/nodes", this.#signal).then(offer, () => {});
    return element;
  }

  #addEntry() {
    const { agents } = this.draft.value;
    const fresh = this.#offer.agents.find(
      (it) => it.ready && isCodingCli(it) && !agents.includes(it.name),
    );
    this.draft.set({ agents: [...agents, fresh?.name ?? agents[0]] });
  }

  #who() {
    const [entries, trouble] = [h("div.entries"), h("div.stack")];
    const add = h("button", { type: "button", onclick: () => this.#addEntry() });
    this.#watch(
      () => this.draft.value.agents.length,
      (length) => {
        fill(add, icon("race"), length > 1 ? "Add an entry" : "Race another agent").hidden =
          length >= MOST_ENTRIES;
        fill(entries, ...Array.from({ length }, (_, index) => this.#entry(index)), add);
      },
    );
    this.#watch(
      () => this.draft.value.agents,
      (names) => {
        entries
          .querySelectorAll("select")
          .forEach((select, index) => (select.value = names[index]));
        const unready = [...new Set(this.#agents())].filter(({ ready }) => !ready);
        refill(
          trouble,
          ...unready.map(({ name, hint }) =>
            callout("waiting", `The doctor says that ${name} is not ready.`, hint),
          ),
        );
      },
    );
    const pick = h(
      "select",
      option("first", "The first to pass the check"),
      option("smallest", "The smallest change that passes"),
    );
    return h(
      "div.stack",
      h("fieldset", h("legend", LABELS.agent), entries),
      trouble,
      this.#shownIf(
        this.#isRace,
        field("Winner", this.#bind("pick", pick), "Each entry works in a worktree of its own."),
      ),
    );
  }

  /** @param {number} index */
  #entry(index) {
    const { draft } = this;
    const oninput = () => void draft.set({ agents: draft.value.agents.with(index, select.value) });
    const onclick = () => draft.set({ agents: draft.value.agents.toSpliced(index, 1) });
    const label = index ? `Agent ${index + 1}` : LABELS.agent;
    const select = h(
      "select",
      { "aria-label": label, oninput },
      ...this.#offer.agents.map(({ name }) => option(name)),
    );
    return h(
      "div",
      select,
      this.#isRace() &&
        h(
          "button.quiet",
          { type: "button", "aria-label": `Remove entry ${index + 1}`, onclick },
          icon("close"),
        ),
    );
  }

  #modes() {
    const radios = MODE_ORDER.map((mode) =>
      h("input", {
        type: "radio",
        name: "mode",
        value: mode,
        oninput: () => this.draft.set({ mode, isChosen: true }),
      }),
    );
    const labels = MODE_ORDER.map((mode, index) =>
      h("label", radios[index], h("strong", MODES[mode].name), h("small", MODES[mode].meaning)),
    );
    const remark = h("div.alert", { role: "status" });
    const show = () => {
      const { value } = this.draft;

      const [agents, project] = [this.#agents(), this.#project()];
      const widest = this.#store.grant.max_mode ?? "full";
      const possible = MODE_ORDER.filter(
        (it) =>
          !isWider(it, widest) &&
          agents.every(({ capabilities }) => capabilities.modes.includes(it)),
      );
      const mode = settleMode(
        value,
        project?.mode ?? agents[0].capabilities.default_mode,
        possible,
      );
      if (mode !== value.mode) return this.draft.set({ mode });
      const problem = possible.includes(mode)
        ? ""
        : `${MODES[mode].name} is not possible with this agent or token. Choose another mode.`;
      MODE_ORDER.forEach((it, index) => {
        radios[index].checked = it === mode;
        radios[index].setCustomValidity(it === mode ? problem : "");
        labels[index].hidden = it !== mode && !possible.includes(it);
      });
      const usual =
        project?.mode &&
        isWider(project.mode, mode) &&
        possible.includes(project.mode) &&
        project.mode;
      fill(
        remark,
        problem
          ? callout("waiting", problem)
          : usual && h("small", `This project usually runs in ${MODES[usual].name}.`),
      );
    };
    this.#watch(
      () => [this.draft.value.mode, this.draft.value.project, ...this.draft.value.agents].join(),
      show,
    );
    return h("fieldset", h("legend", LABELS.mode), h("div.modes", null, ...labels), remark);
  }

  #work() {
    const check = this.#bind("check", h("input", VERBATIM));
    const setup = this.#bind("setup", h("input", VERBATIM));
    this.#watch(
      () => this.#project(),
      (project) =>
        ([setup.placeholder, check.placeholder] = [
          project?.setup ?? "None",
          project?.check?.command ?? "None",
        ]),
    );
    const worktree = this.#bind("worktree", h("input", { type: "checkbox" }));
    return [
      this.#shownIf(
        () => !this.#isRace(),
        h("label.check", worktree, "Work in a new git worktree, and leave the checkout as it is"),
      ),
      h(
        "div.across",
        this.#shownIf(
          () => this.#isRace() || this.draft.value.worktree,
          field(LABELS.setup, setup, "Runs once, before the agent."),
        ),
        field(LABELS.check, check, "Runs when the agent is done. A failure goes back to it."),
      ),
    ];
  }

  #more() {
    const names = /** @type {const} */ ([
      "budget",
      "fallback",
      "timeout",
      "model",
      "allow",
      "hosts",
      "artifacts",
    ]);
    const { value } = this.draft;
    const isUsed =
      value.attachments.length > 0 || names.some((name) => value[name] !== BLANK[name]);
    /** @param {typeof names[number]} name @param {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} control @param {string} [help] */
    const bound = (name, control, help) => field(LABELS[name], this.#bind(name, control), help);
    /** @param {string} placeholder */
    const list = (placeholder) => h("textarea", { rows: 2, placeholder, ...VERBATIM });
    const others = this.#offer.agents.filter(isCodingCli).map(({ name }) => option(name));
    const body = [
      h(
        "div.across",
        bound(
          "budget",
          h("input", { type: "number", min: 0, step: "any", placeholder: "The usual" }),
        ),
        bound("timeout", h("input", { placeholder: "2h", ...VERBATIM })),
      ),
      h(
        "div.across",
        this.#shownIf(
          () => this.takesModel(),
          bound("model", h("input", { placeholder: "The CLI's own", ...VERBATIM })),
        ),
        this.#shownIf(
          () => !this.#isRace(),
          bound("fallback", h("select", option("", "The usual"), ...others)),
        ),
      ),
      !this.#store.grant.no_answer &&
        h(
          "div.across",
          bound("allow", list("cargo test"), "One on each line. They run without asking."),
          bound("hosts", list("*.example.com"), "One on each line, for the sandbox."),
        ),
      h(
        "label.check",
        this.#bind("artifacts", h("input", { type: "checkbox" })),
        "Let the agent hand back files, as artifacts",
      ),
      this.#attachments(),
    ];
    return fold("options", ["More options"], () => body, isUsed);
  }

  #attachments() {
    const { draft } = this;
    const onchange = () => {
      const chosen = [...(input.files ?? [])];
      const kept = draft.value.attachments.filter(
        (old) => !chosen.some(({ name }) => name === old.name),
      );
      draft.set({ attachments: [...kept, ...chosen] });
      input.value = "";
    };
    const [input, list] = [
      h("input", { type: "file", name: "attachments", multiple: true, onchange }),
      h("ul.attached"),
    ];
    /** @param {Start["attachments"][number]} file */
    const item = (file) => {
      const onclick = () =>
        draft.set({ attachments: draft.value.attachments.filter((it) => it !== file) });
      const remove = h(
        "button.quiet",
        { type: "button", "aria-label": `Remove ${file.name}`, onclick },
        icon("close"),
      );
      return h(
        "li",
        file.name,
        !(file instanceof File) && h("small", "Lost in the reload: choose it again"),
        remove,
      );
    };
    this.#watch(
      () => draft.value.attachments,
      (files) => fill(list, ...files.map(item)),
    );
    return h("div", field(LABELS.attachments, input), list);
  }
}
