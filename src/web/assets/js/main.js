/** @file The frame around every page: signing in, the top bar, routes and shortcuts. */

/** @import { Icon } from "./icons.js" */
/** @import { Grant } from "./types.js" */
import { credentials, get } from "./api.js";
import { fill, h, refill, sleep } from "./dom.js";
import { icon } from "./icons.js";
import { TaskList } from "./list.js";
import { doctorPage } from "./pages/doctor.js";
import { referencePage } from "./pages/reference.js";
import { signInPage } from "./pages/signin.js";
import { startPage } from "./pages/start.js";
import { timelinePage } from "./pages/timeline.js";
import { Store } from "./store.js";
import { taskPage } from "./task/page.js";
import { blank, sentence } from "./widgets.js";

const THEME = "subagentd.theme";
const UNREACHABLE =
  "The daemon cannot be reached. Reconnecting… If it has stopped, run `subagentd serve`.";

/** @type {{ path: string, name: string, symbol: Icon, page?: (store: Store, signal: AbortSignal) => HTMLElement }[]} */
const SECTIONS = [
  { path: "", name: "Tasks", symbol: "tasks" },
  { path: "timeline", name: "Timeline", symbol: "timeline", page: timelinePage },
  { path: "doctor", name: "Doctor", symbol: "doctor", page: doctorPage },
  { path: "api", name: "API", symbol: "code", page: referencePage },
];

let session = new AbortController();

async function begin() {
  session.abort();
  session = new AbortController();
  const { signal } = session;
  document.title = "subagentd";
  if (!credentials.token) return void fill(document.body, signInPage());
  while (!signal.aborted) {
    /** @type {Grant?} */
    const grant = await get("v1/token", signal).catch(() => null);
    if (signal.aborted) return;
    if (grant) return frame(new Store(grant), signal);
    refill(
      document.body,
      h("main", blank("running", "Waiting for the daemon", h("p", sentence(UNREACHABLE)))),
    );
    await sleep(1000);
  }
}

/** @param {Store} store @param {AbortSignal} signal */
function frame(store, signal) {
  const links = SECTIONS.map(({ path, name, symbol }) =>
    h("a", { href: `#/${path}` }, icon(symbol), name),
  );
  const [connection, banner] = [h("span.connection"), h("div.banner", { role: "status" })];
  const [list, pane] = [new TaskList(store, signal), h("div.pane", { tabindex: -1 })];
  const main = h("main", list.element, pane);
  const bar = h(
    "header.bar",
    h("a.brand", { href: "#/" }, h("img", { src: "assets/icon.svg", alt: "" }), "subagentd"),
    h("nav", { "aria-label": "Sections" }, ...links),
    connection,
    h(
      "button.quiet",
      {
        "aria-label": "Switch between light and dark",
        title: "Light or dark",
        onclick: switchTheme,
      },
      icon("theme"),
    ),
    h(
      "button.quiet",
      {
        "aria-label": "Sign out",
        title: `Sign out (${store.grant.name})`,
        onclick: () => credentials.set(null),
      },
      icon("leave"),
    ),
    store.grant.read_only
      ? h("span.pill", "Read-only")
      : h("a.button.primary", { href: "#/new" }, icon("plus"), "New task"),
  );
  fill(document.body, bar, banner, main);

  let visit = new AbortController();
  const route = () => {
    visit.abort();
    visit = new AbortController();
    const lifetime = AbortSignal.any([signal, visit.signal]);
    const [, path = "", id] = location.hash.split("/");
    const section = SECTIONS.find((section) => section.path === path) ?? SECTIONS[0];
    links.forEach(
      (link, index) => (link.ariaCurrent = SECTIONS[index] === section ? "page" : null),
    );
    const page =
      section.page?.(store, lifetime) ??
      (path === "tasks" && id ? taskPage(store, encodeURIComponent(id), lifetime) : null) ??
      (path === "new" && !store.grant.read_only ? startPage(store, lifetime) : null);
    main.dataset.layout = section.page ? "page" : page ? "split" : "list";
    fill(pane, page);
    list.select(id);
    if (page) pane.focus();
  };
  addEventListener("hashchange", route, { signal });
  addEventListener("keydown", (event) => shortcut(event, list), { signal });
  route();

  store.watch(() => {
    connection.dataset.state = store.connection;
    refill(
      connection,
      h("span", { connecting: "Connecting", live: "Live", lost: "Offline" }[store.connection]),
    );
    refill(banner, store.connection === "lost" && h("p", icon("running"), sentence(UNREACHABLE)));
    document.title = store.waiting ? `(${store.waiting}) subagentd` : "subagentd";
  }, signal);
  store.follow(signal);
}

/** @param {KeyboardEvent} event @param {TaskList} list */
function shortcut(event, list) {
  const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  /** @type {Record<string, (() => void) | undefined>} */
  const actions = {
    "/": () => list.search.focus(),
    j: () => list.rows.step(1),
    k: () => list.rows.step(-1),
    n: () => (location.hash = "#/new"),
    Escape: () => (location.hash = "#/"),
  };
  if (actions[event.key]) event.preventDefault();
  actions[event.key]?.();
}

/** A choice that agrees with the system's is not kept, so the page follows the system again. */
function switchTheme() {
  if (localStorage.getItem(THEME)) localStorage.removeItem(THEME);
  else
    localStorage.setItem(
      THEME,
      matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark",
    );
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

/** Takes the token out of a sign-in link, and out of the address bar and the history. */
function takeToken() {
  const token = /^#token=(.+)/.exec(location.hash)?.[1];
  if (!token) return false;
  history.replaceState(null, "", "#/");
  // Not form-decoded: a token may have a `+`.
  credentials.set(new URLSearchParams(`token=${token.replaceAll("+", "%2B")}`).get("token"));
  return true;
}

applyTheme();
credentials.addEventListener("change", begin);
addEventListener("hashchange", takeToken);
if (!takeToken()) begin();
