/** @file Who does a new task: one agent, or several in a race. */

/** @import { StartForm } from "./form.js" */
import { fill, h, refill } from "../dom.js";
import { icon } from "../icons.js";
import { isCodingCli } from "../pages/doctor.js";
import { callout, field } from "../widgets.js";
import { LABELS } from "./draft.js";
import { option } from "./form.js";

const MOST_ENTRIES = 16;

/** @param {StartForm} form */
export function agentFields(form) {
  const { draft, store } = form;
  if (store.route.query.race && !form.isRace) addEntry(form);
  store.setQuery({ race: "" });

  const [entries, trouble] = [h("div.entries"), h("div.stack")];
  const add = h("button", { type: "button", onclick: () => addEntry(form) });
  /** @param {number} length */
  const showEntries = (length) => {
    fill(add, icon("race"), length > 1 ? "Add an entry" : "Race another agent");
    add.hidden = length >= MOST_ENTRIES;
    fill(entries, ...Array.from({ length }, (_, index) => entry(form, index)), add);
  };
  /** @param {string[]} names */
  const showNames = (names) => {
    for (const [index, select] of entries.querySelectorAll("select").entries())
      select.value = names[index];
    const warnings = [...new Set(form.agents)].map(
      ({ name, ready, hint }) =>
        !ready && callout("waiting", `The doctor says that ${name} is not ready.`, hint),
    );
    refill(trouble, ...warnings);
  };
  form.watch(() => draft.value.agents.length, showEntries);
  form.watch(() => draft.value.agents, showNames);

  const pick = h(
    "select",
    option("first", "The first to pass the check"),
    option("smallest", "The smallest change that passes"),
  );
  const winner = field(
    "Winner",
    form.bind("pick", pick),
    "Each entry works in a worktree of its own.",
  );
  return h(
    "div.stack",
    h("fieldset", h("legend", LABELS.agent), entries),
    trouble,
    form.shownIf(() => form.isRace, winner),
  );
}

/** @param {StartForm} form */
function addEntry({ draft, offer }) {
  const { agents } = draft.value;
  const fresh = offer.agents.find((it) => it.ready && isCodingCli(it) && !agents.includes(it.name));
  draft.set({ agents: [...agents, fresh?.name ?? agents[0]] });
}

/** @param {StartForm} form @param {number} index */
function entry({ draft, offer, isRace }, index) {
  const oninput = () =>
    void draft.set({ agents: draft.value.agents.with(index, select.value), areAgentsChosen: true });
  const onclick = () => draft.set({ agents: draft.value.agents.toSpliced(index, 1) });
  const options = offer.agents.map(({ name }) => option(name));
  const select = h(
    "select",
    { "aria-label": index ? `Agent ${index + 1}` : LABELS.agent, oninput },
    ...options,
  );
  const remove = { type: "button", "aria-label": `Remove entry ${index + 1}`, onclick };
  return h("div", select, isRace && h("button.quiet", remove, icon("close")));
}
