/** @file The modes, and which of them a form shows. Pure. */

/** @import { Mode } from "../types.js" */

/** From the narrowest to the widest. @type {Record<Mode, { name: string, meaning: string }>} */
export const MODES = {
  "read-only": { name: "Read-only", meaning: "Changes nothing" },
  ask: { name: "Ask", meaning: "Asks before edits and commands" },
  edit: { name: "Edit", meaning: "Edits freely, asks before commands" },
  auto: { name: "Auto", meaning: "Works in a sandbox, asks to leave it" },
  full: { name: "Full", meaning: "Never asks" },
};

export const MODE_ORDER = /** @type {Mode[]} */ (Object.keys(MODES));

/** @param {Mode} mode @param {Mode} other */
export const isWider = (mode, other) => MODE_ORDER.indexOf(mode) > MODE_ORDER.indexOf(other);

/**
 * The mode to show after the agent or the project has changed. One that was chosen stays, even if
 * it is not possible now. Any other may narrow, and never widens.
 * @param {{ mode: Mode?, isChosen: boolean }} shown
 * @param {Mode} usual
 * @param {Mode[]} possible In order.
 */
export function settleMode({ mode, isChosen }, usual, possible) {
  if (mode && isChosen) return mode;
  const limit = mode && isWider(usual, mode) ? mode : usual;
  // `auto` needs a sandbox, which nobody has asked for unless it is the limit itself.
  const fits = possible.filter((it) => !isWider(it, limit) && (it !== "auto" || limit === "auto"));
  return fits.at(-1) ?? limit;
}
