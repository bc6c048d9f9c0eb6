/** @file The mode of a new task. Only those are offered that the agents and the token can use. */

/** @import { StartForm } from "./form.js" */
import { fill, h } from "../dom.js";
import { isWider, MODE_ORDER, MODES, settleMode } from "../model/modes.js";
import { callout } from "../widgets.js";
import { LABELS } from "./draft.js";

/** @param {StartForm} form */
export function modeField(form) {
  const { draft } = form;
  const choices = MODE_ORDER.map((mode) => {
    const oninput = () => draft.set({ mode, isChosen: true });
    const radio = h("input", { type: "radio", name: "mode", value: mode, oninput });
    const { name, meaning } = MODES[mode];
    return { mode, radio, label: h("label", radio, h("strong", name), h("small", meaning)) };
  });
  const remark = h("div.alert", { role: "status" });
  const show = () => {
    const possible = possibleModes(form);
    const usual = form.project?.mode ?? form.agents[0].capabilities.default_mode;
    const shown = settleMode(draft.value, usual, possible);
    if (shown !== draft.value.mode) return draft.set({ mode: shown });

    const problem = possible.includes(shown)
      ? ""
      : `${MODES[shown].name} is not possible with this agent or token. Choose another mode.`;
    for (const { mode, radio, label } of choices) {
      radio.checked = mode === shown;
      radio.setCustomValidity(radio.checked ? problem : "");
      label.hidden = !radio.checked && !possible.includes(mode);
    }
    const isNarrower = !!form.project?.mode && isWider(usual, shown) && possible.includes(usual);
    const hint = isNarrower && h("small", `This project usually runs in ${MODES[usual].name}.`);
    fill(remark, problem ? callout("waiting", problem) : hint);
  };
  form.watch(() => [draft.value.mode, draft.value.project, ...draft.value.agents].join(), show);
  const modes = h("div.modes", null, ...choices.map(({ label }) => label));
  return h("fieldset", h("legend", LABELS.mode), modes, remark);
}

/** @param {StartForm} form */
const possibleModes = ({ store, agents }) =>
  MODE_ORDER.filter(
    (mode) =>
      !isWider(mode, store.grant.max_mode ?? "full") &&
      agents.every(({ capabilities }) => capabilities.modes.includes(mode)),
  );
