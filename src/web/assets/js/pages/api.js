/** @file The API page: the reference, and what its `curl` commands need from a shell. */

/** @import { Store } from "../store.js" */
import { h } from "../dom.js";
import { codeBox, sentence } from "../widgets.js";
import { referencePage } from "./reference.js";

/** @param {Store} store @param {AbortSignal} signal */
export function apiPage(store, signal) {
  const page = referencePage(store, signal);
  const advice =
    "In the commands below, each `{name}` of a path is a shell variable. Set `$ID` to a task's id first:";
  page
    .querySelector("header")
    ?.after(h("p.lead", sentence(advice)), codeBox("ID=$(subagentd start -a shell 'echo hello')"));
  return page;
}
