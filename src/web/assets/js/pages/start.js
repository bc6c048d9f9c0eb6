/** @file The form that starts a task. It offers only what the agent and the token can do. */

/** @import { Store } from "../store.js" */
/** @import { Agent, Mode, Task } from "../types.js" */
import { get, poster } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { isScratch, origin } from "../format.js";
import { Actions, blank, callout, fold, loading, submitOnCtrlEnter } from "../widgets.js";

/** From the narrowest to the widest. @type {[Mode, string, string][]} */
const MODES = [
  ["read-only", "Read-only", "Changes nothing"],
  ["ask", "Ask", "Asks before edits and commands"],
  ["edit", "Edit", "Edits freely, asks before commands"],
  ["auto", "Auto", "Works in a sandbox, asks to leave it"],
  ["full", "Full", "Never asks"],
];

/** Kept while the user looks at other pages. */
const draft = { prompt: "", cwd: "" };

/** @param {Store} store @param {AbortSignal} signal */
export function startPage(store, signal) {
  const body = loading(h("div"), async () => {
    /** @type {{ agents: Agent[], default_agent: string? }} */
    const { agents, default_agent } = await get("v1/agents", signal);
    const { grant } = store;
    const offered = agents.filter(
      ({ name }) => !grant.agents.length || grant.agents.includes(name),
    );
    const installed = offered.filter(({ state }) => state !== "missing");
    if (installed.length) return [form(store, installed, default_agent, signal)];
    return [
      blank(
        "doctor",
        "No agent is installed",
        h("a.button", { href: "#/doctor" }, "See how to install one"),
      ),
    ];
  });
  return h("div.scroller", h("div.page.narrow", h("header", h("h1", "New task")), body));
}

/** @param {string} label @param {HTMLElement} control @param {string} [help] */
const field = (label, control, help) =>
  h("div", h("label.field", label, control), help && h("small", help));

/** @param {Store} store @param {Agent[]} agents @param {string?} preferred @param {AbortSignal} signal */
function form(store, agents, preferred, signal) {
  const prompt = h("textarea", { rows: 6, required: true }, draft.prompt);
  const agent = h(
    "select",
    null,
    ...agents.map(({ name }) => h("option", { selected: name === preferred }, name)),
  );
  const cwd = h("input", {
    value: draft.cwd,
    list: "directories",
    placeholder: "A new scratch directory",
    autocapitalize: "off",
    spellcheck: "false",
  });
  const [worktree, files] = [
    h("input", { type: "checkbox" }),
    h("input", { type: "file", multiple: true }),
  ];
  const [model, timeout] = [
    h("input", { placeholder: "The CLI's own" }),
    h("input", { placeholder: "2h" }),
  ];
  const allow = h("textarea", { rows: 2, placeholder: "cargo test", spellcheck: "false" });
  const [modes, trouble, directories] = [
    h("div.modes"),
    h("div.alert"),
    h("datalist", { id: "directories" }),
  ];

  const adapt = () => {
    const { name, ready, hint, capabilities } = agents[agent.selectedIndex];
    const widest = MODES.findIndex(([mode]) => mode === (store.grant.max_mode ?? "full"));
    const possible = MODES.slice(0, widest + 1).filter(([mode]) =>
      capabilities.modes.includes(mode),
    );
    const chosen = possible.find(([mode]) => mode === capabilities.default_mode) ?? possible.at(-1);
    const choices = possible.map(([value, label, meaning]) => {
      const radio = h("input", {
        type: "radio",
        name: "mode",
        value,
        checked: value === chosen?.[0],
      });
      return h("label", radio, h("strong", label), h("small", meaning));
    });
    fill(modes, ...choices);
    fill(trouble, !ready && callout("waiting", `The doctor says that ${name} is not ready.`, hint));
    model.disabled = !capabilities.model;
    prompt.placeholder = name === "shell" ? "A bash script" : `What should ${name} do?`;
  };
  agent.addEventListener("change", adapt);
  adapt();
  store.watch(() => {
    const used = [...store.tasks.values()].filter((task) => !isScratch(task)).map(origin);
    refill(
      directories,
      ...[...new Set([...store.grant.roots, ...used])]
        .slice(0, 20)
        .map((value) => h("option", { value })),
    );
  }, signal);

  const [actions, post] = [new Actions(), poster()];
  const onsubmit = actions.run(async () => {
    const commands = allow.value.split("\n").filter((line) => line.trim());
    /** @type {Task} */
    const task = await post("v1/tasks", {
      prompt: prompt.value,
      agent: agent.value,
      cwd: cwd.value.trim() || null,
      mode: new FormData(element).get("mode"),
      worktree: worktree.checked,
      model: (!model.disabled && model.value.trim()) || null,
      timeout: timeout.value.trim() || null,
      allow: commands.length ? commands : null,
      attachments: await Promise.all([...(files.files ?? [])].map(upload)),
    });
    draft.prompt = "";
    location.hash = `#/tasks/${task.task_id}`;
  });
  const oninput = () => Object.assign(draft, { prompt: prompt.value, cwd: cwd.value });
  const element = h(
    "form.start",
    { onsubmit, oninput, onkeydown: submitOnCtrlEnter },
    field("Prompt", prompt),
    h("div.pair", field("Agent", agent), field("Directory", cwd), directories),
    trouble,
    h("fieldset", h("legend", "Mode"), modes),
    h("label.check", worktree, "Work in a new git worktree, and leave the checkout as it is"),
    fold("options", ["More options"], () => [
      h("div.pair", field("Time limit per turn", timeout), field("Model", model)),
      !store.grant.no_answer &&
        field("Commands to allow", allow, "One on each line. They run without asking."),
      field("Attachments", files),
    ]),
    actions.alert,
    h(
      "div.toolbar",
      h("small", "Ctrl+Enter starts it"),
      h("a.button", { href: "#/" }, "Cancel"),
      h("button.primary", "Start task"),
    ),
  );
  setTimeout(() => prompt.focus());
  return element;
}

/** @param {File} file @returns {Promise<object>} */
function upload(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () =>
      resolve({
        name: file.name,
        media_type: file.type || null,
        data: String(reader.result).split(",")[1] ?? "",
      });
    reader.onerror = () => reject(new Error(`Cannot read ${file.name}. Choose it again.`));
    reader.readAsDataURL(file);
  });
}
