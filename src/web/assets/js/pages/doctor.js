/** @file The doctor's report: what is ready, and for what is not, what to do. */

/** @import { Child } from "../dom.js" */
/** @import { Store } from "../store.js" */
/** @import { Agent, Report, Status } from "../types.js" */
import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { capital, joined, moment } from "../format.js";
import { icon } from "../icons.js";
import { Actions, callout, codeBox, fold, loading, page, sentence } from "../widgets.js";

/** @param {Store} store @param {AbortSignal} signal */
export function doctorPage(store, signal) {
  const [body, actions] = [h("div.stack"), new Actions()];
  /** @param {boolean} refresh */
  const examine = async (refresh) => report(await get(`v1/doctor?refresh=${refresh}`, signal));
  const onclick = actions.run(async () => fill(body, ...(await examine(true))));
  const again = !store.grant.read_only && h("button", { onclick }, "Check again");
  return page(
    "Doctor",
    [again],
    actions.alert,
    loading(body, () => examine(false)),
  );
}

/** Whether it is a model's CLI, and not a shell or a terminal. @param {Agent} agent */
export const isCodingCli = ({ protocol }) => protocol !== "text" && protocol !== "pty";

/** @param {Report} report */
function report({ ready, checked_at, agents, tools, mcp_servers, capabilities, system, warnings }) {
  const servers = mcp_servers.map(({ name, target, registered, initialized, hint }) => {
    const state = hint ? "error" : initialized ? "success" : "queued";
    return finding(
      state,
      name,
      joined(target, registered.map(({ agent }) => agent).join(", ")),
      hint,
    );
  });
  const programs = tools.map(({ name, state, version, purpose, hint }) =>
    finding(
      state === "ok" ? "success" : state === "missing" ? "queued" : "error",
      name,
      joined(version, purpose),
      hint,
    ),
  );
  const clis = agents.filter(isCodingCli);
  return [
    h(
      "p.lead",
      `Coding CLIs that are ready: ${clis.filter((agent) => agent.ready).length} of ${clis.length}. Checked ${moment(checked_at)}.`,
    ),
    !ready &&
      callout(
        "waiting",
        "No coding CLI is ready.",
        "Install one and log it in as its card says, then check again.",
      ),
    ...warnings.map((warning) => callout("waiting", warning)),
    h("h2", "Agents"),
    h("div.cards", null, ...agents.map(agentCard)),
    section(
      "System",
      system.map(({ name, ok, detail, hint }) =>
        finding(ok ? "success" : "error", name, detail, hint),
      ),
    ),
    section(
      "Capabilities",
      capabilities.map(({ name, ready, purpose, hint }) =>
        finding(ready ? "success" : "error", name, purpose, hint),
      ),
    ),
    section("MCP servers", servers),
    section("Tools", programs),
  ];
}

/** @param {Agent} agent */
function agentCard({
  name,
  ready,
  state,
  version,
  protocol,
  path,
  login,
  hint,
  install,
  output,
  warnings,
  capabilities,
}) {
  const tone = ready ? "success" : state === "missing" ? "queued" : "error";
  const verdict = ready ? "Ready" : state === "ok" ? "Not ready" : capital(state);
  const abilities = Object.entries(capabilities).flatMap(([ability, has]) =>
    has === true ? [ability.replaceAll("_", " ")] : [],
  );
  return h(
    "section.card",
    h("div.toolbar", h("h3", name), h("span.pill", { "data-tone": tone }, icon(tone), verdict)),
    h(
      "p",
      joined(
        version,
        `${protocol} protocol`,
        login.state.startsWith("logged") && login.state.replace("_", " "),
        login.source,
      ),
    ),
    path && h("p", h("code", path)),
    hint && h("p.hint", sentence(hint)),
    state !== "ok" && install && !hint?.includes(install) && codeBox(install),
    ...warnings.map((warning) => callout("waiting", warning)),
    output && fold("options", ["What it printed"], () => [codeBox(output)]),
    state === "ok" && h("small", joined(...abilities)),
  );
}

/** @param {string} title @param {Child[]} findings */
function section(title, findings) {
  return (
    findings.length > 0 && h("section.stack", h("h2", title), h("ul.findings", null, ...findings))
  );
}

/** @param {Extract<Status, "success" | "error" | "queued">} state @param {string} name @param {string?} detail @param {string?} hint */
function finding(state, name, detail, hint) {
  const meaning = { success: "Fine", error: "Needs attention", queued: "Absent or not checked" }[
    state
  ];
  return h(
    "li",
    { "data-tone": state },
    icon(state, meaning),
    h("strong", name),
    h("div", detail && h("p", detail), hint && h("p.hint", sentence(hint))),
  );
}
