/** @file The list of recent races. */

/** @import { Store } from "../store.js" */
/** @import { Race } from "../types.js" */
import { poll } from "../controls.js";
import { h, refill } from "../dom.js";
import { age, STATUS_NAMES } from "../format.js";
import { icon } from "../icons.js";
import { agentTag, blank, page, statusPill } from "../widgets.js";

/** @param {Store} store @param {AbortSignal} signal */
export function racesPage(store, signal) {
  const body = h("div");
  const about = "In a race, several agents get the same prompt, and the check picks the winner.";
  /** @param {{ races: Race[] }} reply */
  const show = ({ races }) =>
    refill(
      body,
      races.length
        ? h("ul.races", null, ...races.map(row))
        : blank("race", "No races yet", h("p", about)),
    );
  const start =
    !store.grant.read_only && h("a.button", { href: "#/new?race=yes" }, icon("race"), "New race");
  return page("Races", [start], poll("v1/races", 3000, show, signal).status, body);
}

/** @param {Race} race */
export function raceStatus({ status, winner, entries }) {
  const agent = entries.find(({ task_id }) => task_id === winner)?.agent;
  return statusPill(
    status,
    agent ? `${agent} won` : status === "error" ? "No winner" : STATUS_NAMES[status],
  );
}

/** @param {Race} race */
export const raceTitle = ({ entries }) => entries.at(0)?.title ?? "Its tasks have been deleted";

/** @param {Race} race */
function row(race) {
  const tags = h(
    "div.tags",
    null,
    ...race.entries.map(({ agent }) => agentTag(agent)),
    h("small", `${age(race.created_at)} ago`),
  );
  return h(
    "li",
    h(
      "a",
      { href: `#/races/${race.race_id}` },
      h("div", h("strong", raceTitle(race)), tags),
      raceStatus(race),
    ),
  );
}
