/** @file Markdown, rendered and sanitised by the daemon. Nowhere else does a string become HTML. */

import { post, Refusal } from "./api.js";
import { h, sleep, throttled } from "./dom.js";

/** The daemon takes 1 MiB at a time, and a character is up to three bytes. */
const BATCH_CHARACTERS = 340_000;
const BATCH_TEXTS = 1000;

/** @typedef {{ createHTML: (html: string) => string }} Policy */
const { trustedTypes } =
  /** @type {{ trustedTypes?: { createPolicy: (name: string, rules: Policy) => Policy } }} */ (
    window
  );
/** @type {Policy} */
const asItIs = { createHTML: (html) => html };
const policy = trustedTypes?.createPolicy("markdown", asItIs) ?? asItIs;

/** @type {Set<Markdown>} */
const stale = new Set();

/** A document that may grow. Until it is rendered, or if it is too long to be, it is plain text. */
export class Markdown {
  element = h("div.markdown.source");
  text = "";

  constructor(text = "") {
    this.set(text);
  }

  /** @param {string} text */
  set(text) {
    this.text = text;
    if (text.length > BATCH_CHARACTERS) this.element.classList.add("source");
    if (this.element.classList.contains("source")) this.element.textContent = text;
    if (!stale.size) queueMicrotask(render);
    stale.add(this);
  }

  /** @param {string} html */
  show(html) {
    if (this.text.length > BATCH_CHARACTERS) return;
    this.element.classList.remove("source");
    this.element.innerHTML = policy.createHTML(html);
    for (const table of this.element.querySelectorAll("table"))
      table.parentNode?.insertBefore(h("div.sideways"), table).append(table);
    for (const wide of this.element.querySelectorAll("pre, .sideways"))
      wide.setAttribute("tabindex", "0");
    for (const link of this.element.querySelectorAll("a"))
      if (!link.hasChildNodes()) link.append(link.href);
  }
}

const render = throttled(async () => {
  while (stale.size) {
    const batch = takeBatch();
    if (!batch.length) return;
    try {
      /** @type {{ html: string[] }} */
      const { html } = await post("v1/markdown", {
        texts: batch.map(({ text }) => text.toWellFormed()),
      });
      batch.forEach((document, index) => document.show(html[index]));
    } catch (error) {
      if (error instanceof Refusal && error.status < 500) continue;
      for (const document of batch) if (document.element.isConnected) stale.add(document);
      await sleep(2000);
    }
    await sleep(80);
  }
}, 0);

function takeBatch() {
  const batch = [];
  let room = BATCH_CHARACTERS;
  for (const document of stale) {
    const { length } = document.text;
    if (length <= BATCH_CHARACTERS) {
      if (length > room || batch.length === BATCH_TEXTS) break;
      room -= length;
      batch.push(document);
    }
    stale.delete(document);
  }
  return batch;
}
