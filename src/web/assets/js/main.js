/** @file Signing in: which of the sign-in form, the wait for the daemon and the pages is shown. */

/** @import { Grant } from "./types.js" */
import { isRefusal, request } from "./api.js";
import { fill, sleep } from "./dom.js";
import { applyTheme, frame } from "./frame.js";
import { signInPage, waitingPage } from "./pages/signin.js";
import { credentials } from "./state/credentials.js";
import { dropOldDrafts } from "./state/draft.js";
import { Store } from "./store.js";

let session = new AbortController();

/** @param {string?} [offered] A token from a link or the form. It is stored only once it has worked. */
async function begin(offered) {
  session.abort();
  session = new AbortController();
  const { signal } = session;
  document.title = "subagentd";
  dropOldDrafts();
  fill(document.body);
  if (offered && (await grantOf(offered, signal))) credentials.set(offered);
  if (signal.aborted) return;
  const { token, refused } = credentials;
  const grant = token && (await grantOf(token, signal));
  if (signal.aborted) return;
  if (!grant) return void fill(document.body, signInPage(begin));
  const store = new Store(grant);
  frame(store, signal);
  if (offered && refused) {
    const text = `The daemon does not accept that link's token. You are still signed in as ${grant.name}.`;
    store.notify({ tone: "error", text });
  }
}

/**
 * Waits until the daemon says what a token may do, or refuses it.
 * @param {string} token
 * @param {AbortSignal} signal
 * @returns {Promise<Grant | void>}
 */
async function grantOf(token, signal) {
  // No header can hold anything else, such as the "…" of a link that was cut short.
  if (!/^[ -~]+$/.test(token)) return credentials.refuse(token);
  while (!signal.aborted) {
    try {
      return await (await request("v1/token", { signal }, token)).json();
    } catch (error) {
      if (signal.aborted || isRefusal(error, "unauthorized")) return;
      if (!document.body.hasChildNodes()) fill(document.body, waitingPage(giveUp));
      await sleep(1000);
    }
  }
}

function giveUp() {
  credentials.set(null);
  begin();
}

/** Takes the token out of a sign-in link, and out of the address bar and the history. */
function takeToken() {
  const token = /^#token=(.+)/.exec(location.hash)?.[1];
  if (!token) return null;
  history.replaceState(null, "", "#/");
  // Not form-decoded: a token may have a `+`.
  return new URLSearchParams(`token=${token.replaceAll("+", "%2B")}`).get("token");
}

applyTheme();
credentials.addEventListener("change", () => begin());
addEventListener("hashchange", () => location.hash.startsWith("#token=") && begin(takeToken()));
begin(takeToken());
