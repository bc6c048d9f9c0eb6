/** @file The page that starts a task or a race: what it needs to know, and the start itself. */

/** @import { Store } from "../store.js" */
/** @import { Agent, Project, Race, Task } from "../types.js" */
import { get, NoReply, post, Refusal } from "../api.js";
import { h } from "../dom.js";
import { size } from "../format.js";
import { isCodingCli } from "../pages/doctor.js";
import { Actions, blank, callout, failure, field, loading, submitOnCtrlEnter } from "../widgets.js";
import { agentFields } from "./agents.js";
import { bodyOf, LABELS, nextAfter } from "./draft.js";
import { StartForm } from "./form.js";
import { modeField } from "./mode.js";
import { moreOptions } from "./options.js";
import { placeFields, workFields } from "./place.js";

/** @param {Store} store @param {AbortSignal} signal */
export function startPage(store, signal) {
  const body = loading(h("div.stack"), async () => {
    /** @type {[{ agents: Agent[], default_agent: string? }, { projects: Project[], problem: string? }]} */
    const [{ agents, default_agent }, { projects, problem }] = await Promise.all([
      get("v1/agents", signal),
      get("v1/projects", signal),
    ]);
    const allowed = store.grant.agents;
    const installed = agents.filter(
      ({ name, state }) => state !== "missing" && (!allowed.length || allowed.includes(name)),
    );
    const toDoctor = h("a", { href: "#/doctor" }, "See how to install one");
    if (!installed.length) return [blank("doctor", "No agent is installed", toDoctor)];
    const offer = { agents: installed, projects, usualAgent: default_agent };
    return [
      !agents.some((agent) => agent.ready && isCodingCli(agent)) &&
        callout("waiting", "No coding CLI is ready.", null, h("p", toDoctor)),
      problem &&
        callout(
          "waiting",
          "The config file is broken, so its last valid version is used.",
          problem,
        ),
      starter(new StartForm(store, offer, signal)),
    ];
  });
  return h("div.scroller", h("div.page.narrow", h("header", h("h1", "New task")), body));
}

/** @param {StartForm} form */
function starter(form) {
  const { store, draft, signal } = form;
  const actions = new Actions((error) => explain(error, element));
  let isCancelled = false;
  const onsubmit = actions.run(async () => {
    const sent = draft.value;
    const body = await bodyOf(sent, form.takesModel);
    if (isCancelled) return;
    const kind = sent.agents.length > 1 ? "race" : "task";
    try {
      /** @type {Task | Race} */
      const reply = await draft.post(`v1/${kind}s`, body);
      const path = `${kind}s/${"race_id" in reply ? reply.race_id : reply.task_id}`;
      const href = `#/${path}`;
      if (isCancelled) {
        await post(`v1/${path}/stop`, {});
        return store.notify({
          tone: "info",
          text: `The ${kind} had already been accepted, so it was stopped.`,
          href,
        });
      }
      if (draft.value.prompt === sent.prompt) draft.set(nextAfter(sent));
      if (signal.aborted) store.notify({ tone: "info", text: `The ${kind} has started.`, href });
      else location.hash = href;
    } catch (error) {
      if (!(isCancelled && error instanceof NoReply)) throw error;
      store.notify({
        tone: "error",
        text: `No reply came, so the ${kind} may be running. Look for it in the list.`,
      });
    }
  });
  const submit = h("button.primary");
  form.watch(
    () => form.isRace,
    (isRace) => (submit.textContent = isRace ? "Start race" : "Start task"),
  );
  const cancel = h(
    "a.button",
    { href: store.link(""), onclick: () => (isCancelled = true) },
    "Cancel",
  );
  const element = h(
    "form.start",
    { onsubmit, onkeydown: submitOnCtrlEnter },
    promptField(form),
    placeFields(form),
    agentFields(form),
    modeField(form),
    ...workFields(form),
    moreOptions(form),
    actions.alert,
    h("div.toolbar", h("small", "Ctrl+Enter starts it"), cancel, submit),
  );
  setTimeout(() => element.querySelector("textarea")?.focus());
  return element;
}

/** @param {StartForm} form */
function promptField(form) {
  const prompt = form.bind("prompt", h("textarea", { rows: 5, required: true }));
  form.watch(
    () => form.agents[0].name,
    (name) => (prompt.placeholder = name === "shell" ? "A bash script" : `What should ${name} do?`),
  );
  return field(LABELS.prompt, prompt);
}

/** Says a refusal in the form's own words, and goes to the field that it is about. @param {unknown} error @param {HTMLFormElement} form */
function explain(error, form) {
  if (!(error instanceof Refusal)) return failure(error);
  const control = form.elements.namedItem(/^`(\w+)/.exec(error.message)?.[1] ?? "");
  if (control instanceof HTMLElement) {
    control.closest("details")?.setAttribute("open", "");
    control.focus();
  }
  const text = error.message
    .replace(/^the body is over/, "the prompt and the attachments, once encoded, are over")
    .replace(/`([\w.]+)(\[\d+\])?`/g, (whole, name) =>
      Object.hasOwn(LABELS, name) ? `“${LABELS[name]}”` : whole,
    )
    .replace(/(\d{4,}) bytes/g, (_, bytes) => size(Number(bytes)));
  return callout("error", text);
}
