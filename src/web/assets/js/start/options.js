/** @file The options that most tasks leave alone. They are folded, unless the draft has one. */

/** @import { Start } from "./draft.js" */
/** @import { StartForm } from "./form.js" */
import { fill, h } from "../dom.js";
import { icon } from "../icons.js";
import { isCodingCli } from "../pages/doctor.js";
import { field, fold } from "../widgets.js";
import { LABELS } from "./draft.js";
import { option, VERBATIM } from "./form.js";

/** @param {StartForm} form */
export function moreOptions(form) {
  const { draft, bind, offer, store } = form;
  /** @param {string} placeholder */
  const list = (placeholder) => h("textarea", { rows: 2, placeholder, ...VERBATIM });
  const others = offer.agents.filter(isCodingCli).map(({ name }) => option(name));
  const budget = bind(
    "budget",
    h("input", { type: "number", min: 0, step: "any", placeholder: "The usual" }),
  );
  const timeout = bind("timeout", h("input", { placeholder: "2h", ...VERBATIM }));
  const model = bind("model", h("input", { placeholder: "The CLI's own", ...VERBATIM }));
  const fallback = bind("fallback", h("select", option("", "The usual"), ...others));
  const [allow, hosts] = [bind("allow", list("cargo test")), bind("hosts", list("*.example.com"))];
  const artifacts = bind("artifacts", h("input", { type: "checkbox" }));
  const body = [
    h("div.across", field(LABELS.budget, budget), field(LABELS.timeout, timeout)),
    h(
      "div.across",
      form.shownIf(() => form.takesModel, field(LABELS.model, model)),
      form.shownIf(() => !form.isRace, field(LABELS.fallback, fallback)),
    ),
    !store.grant.no_answer &&
      h(
        "div.across",
        field(LABELS.allow, allow, "One on each line. They run without asking."),
        field(LABELS.hosts, hosts, "One on each line, for the sandbox."),
      ),
    h("label.check", artifacts, "Let the agent hand back files, as artifacts"),
    attachments(form),
  ];
  const hasText = [budget, timeout, model, fallback, allow, hosts].some(({ value }) => value);
  const isUsed = hasText || artifacts.checked || draft.value.attachments.length > 0;
  return fold("options", ["More options"], () => body, isUsed);
}

/** @param {StartForm} form */
function attachments(form) {
  const { draft } = form;
  const onchange = () => {
    const chosen = [...(input.files ?? [])];
    const kept = draft.value.attachments.filter(
      (old) => !chosen.some(({ name }) => name === old.name),
    );
    draft.set({ attachments: [...kept, ...chosen] });
    input.value = "";
  };
  const input = h("input", { type: "file", name: "attachments", multiple: true, onchange });
  /** @param {Start["attachments"][number]} file */
  const item = (file) => {
    const onclick = () =>
      draft.set({ attachments: draft.value.attachments.filter((it) => it !== file) });
    const remove = { type: "button", "aria-label": `Remove ${file.name}`, onclick };
    const remark = !(file instanceof File) && h("small", "Lost in the reload: choose it again");
    return h("li", file.name, remark, h("button.quiet", remove, icon("close")));
  };
  const list = h("ul.attached");
  form.watch(
    () => draft.value.attachments,
    (files) => fill(list, ...files.map(item)),
  );
  return h("div", field(LABELS.attachments, input), list);
}
