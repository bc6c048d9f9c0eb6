/** @file The machines that run tasks: how busy each is, what it has, and draining it. */

/** @import { Store } from "../store.js" */
/** @import { Cluster, Machine } from "../types.js" */
import { post } from "../api.js";
import { poll } from "../controls.js";
import { h, keyed, refill } from "../dom.js";
import { age, joined } from "../format.js";
import { href } from "../store.js";
import { Actions, agentTag, callout, meter, page, sentence, statusPill } from "../widgets.js";

const ALONE =
  "This machine works alone. To share tasks with others, give each a `[cluster]` table in its config.";

/** @param {Store} store @param {AbortSignal} signal */
export function nodesPage(store, signal) {
  const [note, cards, actions] = [h("div.stack"), h("div.cards"), new Actions()];
  /** The node that serves this page; null without a cluster. @type {string?} */
  let own = null;
  /** @param {Machine} node */
  const create = (node) => {
    const onclick = actions.run(async () => {
      await post(`v1/nodes/${encodeURIComponent(node.name)}/drain`, { drain: !node.draining });
      refresh();
    });
    const [facts, drain] = [h("div.stack"), h("button", { onclick })];
    /** @param {Machine} now */
    const show = (now) => {
      node = now;
      refill(facts, ...describe(node, own));
      refill(drain, node.draining ? "Take tasks again" : "Drain");
      drain.hidden = store.grant.name !== "main" || !own || !node.online;
    };
    return { element: h("section.card.machine", { "aria-label": node.name }, facts, drain), show };
  };
  const list = keyed(cards, (node) => node.name, create);
  /** @param {Cluster} cluster */
  const show = ({ node, problem, nodes }) => {
    own = node;
    refill(note, problem && callout("error", problem), !own && h("p.lead", sentence(ALONE)));
    list(nodes);
  };
  const { status, refresh } = poll("v1/nodes", 2000, show, signal);
  return page("Nodes", [], status, note, actions.alert, cards);
}

/** @param {Machine} node @param {string?} own */
function describe(node, own) {
  const { name, online, draining, running, queued, max_running, agents, projects } = node;
  const state = online
    ? draining
      ? statusPill("idle", "Draining")
      : statusPill("success", "Online")
    : statusPill("error", "Away");
  const load = joined(`${running} of ${max_running} running`, queued > 0 && `${queued} queued`);
  return [
    h("div.toolbar", h("h2", name), state),
    h(
      "p",
      joined(
        name === own && "Serves this page",
        `Version ${node.version}`,
        node.sandbox ? "Has a sandbox" : "No sandbox",
      ),
    ),
    !online && h("p", `Last seen ${age(node.last_seen)} ago. These figures are from then.`),
    online && draining && h("p", "It finishes its tasks, and takes no new ones."),
    meter("Running tasks", running, max_running),
    h("a", { href: href("", { q: own ? name : "" }) }, load),
    h("div.tags", null, ...agents.map(agentTag)),
    h("p", projects.length ? `Projects: ${projects.join(", ")}` : "No projects"),
  ];
}
