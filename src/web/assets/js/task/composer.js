/** @file The box that sends a message to a task. */

/** @import { Task } from "../types.js" */
/** @import { LiveTask } from "./page.js" */
import { poster } from "../api.js";
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { Actions, submitOnCtrlEnter } from "../widgets.js";

/** By task, so that looking at another one loses nothing. @type {Map<string, string>} */
const drafts = new Map();

/** @param {LiveTask} live */
export function composer(live) {
  const [actions, post] = [new Actions(), poster()];
  const oninput = () => void drafts.set(live.path, text.value);
  const text = h(
    "textarea",
    { rows: 1, required: true, "aria-label": "Message", oninput },
    drafts.get(live.path),
  );
  /** @param {"now" | "next" | "interrupt"} when */
  const send = (when) =>
    actions.run(async () => {
      if (!text.reportValidity()) return;
      const message = text.value;
      await post(`${live.path}/send`, { message, when });
      if (text.value === message) text.value = "";
      oninput();
      live.refresh();
    });
  const whileBusy = [
    h(
      "button.quiet",
      { type: "button", title: "Send it when this turn has ended", onclick: send("next") },
      "Queue",
    ),
    h(
      "button.quiet",
      {
        type: "button",
        title: "End this turn, and go on with the message",
        onclick: send("interrupt"),
      },
      "Interrupt",
    ),
  ];
  live.watch((task) => {
    for (const button of whileBusy)
      button.hidden = task.status !== "running" && task.status !== "waiting";
    text.placeholder = invitation(task);
  });
  const submit = h("button.primary", { title: "Ctrl+Enter" }, icon("send"), "Send");
  const form = h(
    "form.composer",
    { onsubmit: send("now"), onkeydown: submitOnCtrlEnter },
    text,
    h("div", null, ...whileBusy, submit),
  );
  return h("div", actions.alert, form);
}

/** What Send would do. @param {Task} task */
function invitation({ status, requests, agent }) {
  if (requests.length)
    return requests[0].kind === "question" ? "Answer the question…" : "Deny, and say what to do…";
  return status === "running" || status === "queued" ? `Message ${agent}…` : "Follow up…";
}
