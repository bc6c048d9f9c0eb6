/** @file Where a new task works: its project or directory, its node, and its worktree and scripts. */

/** @import { Cluster } from "../types.js" */
/** @import { StartForm } from "./form.js" */
import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { origins } from "../model/places.js";
import { field } from "../widgets.js";
import { LABELS } from "./draft.js";
import { option, VERBATIM } from "./form.js";

const MOST_SUGGESTIONS = 20;

/** @param {StartForm} form */
export const placeFields = (form) =>
  h(
    "div.across",
    form.offer.projects.length > 0 && projectField(form),
    form.shownIf(() => !form.project, directoryField(form)),
    nodeField(form),
  );

/** @param {StartForm} form */
function projectField(form) {
  const { offer, draft, store } = form;
  const onchange = () => {
    const agent = offer.agents.find(({ name }) => name === form.project?.agent);
    if (!draft.value.isWorktreeChosen) draft.set({ worktree: !!form.project?.worktree });
    if (agent && !form.isRace && !draft.value.areAgentsChosen) draft.set({ agents: [agent.name] });
  };
  const options = offer.projects.map(({ name }) => option(name));
  const elsewhere = !store.grant.project && option("", "Another directory");
  const path = h("code");
  form.watch(
    () => form.project?.path,
    (text) => fill(path, text),
  );
  return field(
    LABELS.project,
    form.bind("project", h("select", { onchange }, ...options, elsewhere)),
    path,
  );
}

/** @param {StartForm} form */
function directoryField({ store, bind }) {
  const known = [...new Set([...store.grant.roots, ...origins(store.tasks.values())])];
  const options = known.slice(0, MOST_SUGGESTIONS).map((path) => option(path, ""));
  const input = h("input", {
    list: "directories",
    placeholder: "A new scratch directory",
    ...VERBATIM,
  });
  return h(
    "div",
    field(LABELS.cwd, bind("cwd", input)),
    h("datalist", { id: "directories" }, ...options),
  );
}

/** Appears once it is known that there is a cluster: the form does not wait for that. @param {StartForm} form */
function nodeField({ draft, bind, signal }) {
  const element = h("div", { hidden: true });
  /** @param {Cluster} cluster */
  const show = ({ node, nodes }) => {
    if (!node) return draft.set({ node: "" });
    const options = nodes.map(({ name, online, draining }) =>
      option(name, `${name}${!online ? " (away)" : draining ? " (draining)" : ""}`),
    );
    const select = bind("node", h("select", option("", "Any"), ...options));
    fill(element, field(LABELS.node, select));
    element.hidden = false;
  };
  get("v1/nodes", signal).then(show, () => {});
  return element;
}

/** @param {StartForm} form */
export function workFields(form) {
  const onchange = () => form.draft.set({ isWorktreeChosen: true });
  const worktree = form.bind("worktree", h("input", { type: "checkbox", onchange }));
  const setup = form.bind("setup", h("input", VERBATIM));
  const check = form.bind("check", h("input", VERBATIM));
  form.watch(
    () => form.project,
    (project) => {
      setup.placeholder = project?.setup ?? "None";
      check.placeholder = project?.check?.command ?? "None";
    },
  );
  const isolate = h(
    "label.check",
    worktree,
    "Work in a new git worktree, and leave the checkout as it is",
  );
  const hasWorktree = () => form.isRace || form.draft.value.worktree;
  return [
    form.shownIf(() => !form.isRace, isolate),
    h(
      "div.across",
      form.shownIf(hasWorktree, field(LABELS.setup, setup, "Runs once, before the agent.")),
      field(LABELS.check, check, "Runs when the agent is done. A failure goes back to it."),
    ),
  ];
}
