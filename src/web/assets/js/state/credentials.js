/** @file The token. All tabs share it, so they sign in and out together. */

const TOKEN = "subagentd.token";
const SIGN_IN = "subagentd.sign-in";

/** `randomUUID` is missing from pages that come over plain HTTP from another machine. */
export const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Sends `change` when the token is set, forgotten or refused, in this tab or another. */
class Credentials extends EventTarget {
  token = localStorage.getItem(TOKEN);
  /** The daemon has refused the last token that was tried. */
  refused = false;

  /** Differs from one sign-in to the next, also for a tab that slept through the change. */
  get signIn() {
    return localStorage.getItem(SIGN_IN) ?? "";
  }

  /** @param {string?} token */
  set(token) {
    this.refused = false;
    if (!token) {
      for (const key of [TOKEN, SIGN_IN]) localStorage.removeItem(key);
    } else if (token !== localStorage.getItem(TOKEN)) {
      localStorage.setItem(SIGN_IN, randomId());
      localStorage.setItem(TOKEN, token);
    }
    this.follow();
  }

  /** Another tab may have stored a good token since this one was sent. @param {string?} token */
  refuse(token) {
    this.refused = true;
    if (token === localStorage.getItem(TOKEN)) localStorage.removeItem(TOKEN);
    this.follow();
  }

  follow() {
    const stored = localStorage.getItem(TOKEN);
    if (stored === this.token) return;
    this.token = stored;
    this.dispatchEvent(new Event("change"));
  }
}

export const credentials = new Credentials();

for (const name of ["storage", "pageshow", "focus"])
  addEventListener(name, () => credentials.follow());
