/** @file The frame around every page: the top bar, notices, routes and shortcuts. */

/** @import { Icon } from "./icons.js" */
/** @import { Notice, Store } from "./store.js" */
import { fill, h, keyed } from "./dom.js";
import { capital } from "./format.js";
import { icon } from "./icons.js";
import { TaskList } from "./list.js";
import { doctorPage } from "./pages/doctor.js";
import { nodesPage } from "./pages/nodes.js";
import { racePage } from "./pages/race.js";
import { racesPage } from "./pages/races.js";
import { referencePage } from "./pages/reference.js";
import { UNREACHABLE } from "./pages/signin.js";
import { timelinePage } from "./pages/timeline.js";
import { usagePage } from "./pages/usage.js";
import { startPage } from "./start/page.js";
import { credentials } from "./state/credentials.js";
import { Feed } from "./state/feed.js";
import { taskPage } from "./task/page.js";
import { callout, sentence } from "./widgets.js";

const THEME = "subagentd.theme";

/** @typedef {(store: Store, signal: AbortSignal) => HTMLElement} Page */

/** @type {{ path: string, name: string, symbol: Icon, page?: Page }[]} */
const SECTIONS = [
  { path: "", name: "Tasks", symbol: "tasks" },
  {
    path: "races",
    name: "Races",
    symbol: "race",
    page: (store, signal) => (store.route.id ? racePage : racesPage)(store, signal),
  },
  { path: "timeline", name: "Timeline", symbol: "timeline", page: timelinePage },
  { path: "usage", name: "Usage", symbol: "usage", page: usagePage },
  { path: "nodes", name: "Nodes", symbol: "node", page: nodesPage },
  { path: "doctor", name: "Doctor", symbol: "doctor", page: doctorPage },
  { path: "api", name: "API", symbol: "code", page: referencePage },
];

/** @param {Store} store @param {AbortSignal} signal */
export function frame(store, signal) {
  const [list, pane] = [new TaskList(store, signal), h("div.pane", { tabindex: -1 })];
  const main = h("main", list.element, pane);
  fill(document.body, bar(store, signal), banner(store, signal), main, notices(store, signal));

  let visit = new AbortController();
  const show = () => {
    visit.abort();
    visit = new AbortController();
    const section = sectionOf(store);
    const page = (section.page ?? besideList(store))?.(
      store,
      AbortSignal.any([signal, visit.signal]),
    );
    main.dataset.layout = section.page ? "page" : page ? "split" : "list";
    fill(pane, page);
    if (page) pane.focus();
  };
  store.watch(() => `${store.route.section}/${store.route.id}`, show, signal);
  store.watch(
    () => store.waiting,
    (waiting) => (document.title = waiting ? `(${waiting}) subagentd` : "subagentd"),
    signal,
  );
  addEventListener("hashchange", () => store.readRoute(), { signal });
  addEventListener("keydown", (event) => shortcut(event, store, list), { signal });
  new Feed(store).follow(signal);
}

/** @param {Store} store */
const sectionOf = ({ route }) => SECTIONS.find(({ path }) => path === route.section) ?? SECTIONS[0];

/** @param {Store} store @returns {Page?} */
function besideList({ route, grant }) {
  if (route.section === "tasks" && route.id) return taskPage;
  return route.section === "new" && !grant.read_only ? startPage : null;
}

/** @param {Store} store @param {AbortSignal} signal */
function bar(store, signal) {
  const links = SECTIONS.map(({ path, name, symbol }) =>
    h("a", { href: `#/${path}`, title: name }, icon(symbol), h("span", name)),
  );
  store.watch(
    () => SECTIONS.indexOf(sectionOf(store)),
    (current) =>
      links.forEach((link, index) => (link.ariaCurrent = index === current ? "page" : null)),
    signal,
  );
  const connection = h("span.connection");
  store.watch(
    () => store.connection,
    (state) => {
      connection.dataset.state = state;
      fill(
        connection,
        h("span", { connecting: "Connecting", live: "Live", lost: "Offline" }[state]),
      );
    },
    signal,
  );
  const { name, read_only } = store.grant;
  const theme = {
    "aria-label": "Switch between light and dark",
    title: "Light or dark",
    onclick: switchTheme,
  };
  const leave = {
    "aria-label": "Sign out",
    title: `Sign out (${name})`,
    onclick: () => credentials.set(null),
  };
  return h(
    "header.bar",
    h("a.brand", { href: "#/" }, h("img", { src: "assets/icon.svg", alt: "" }), "subagentd"),
    h("nav", { "aria-label": "Sections" }, ...links),
    connection,
    h("button.quiet", theme, icon("theme")),
    h("button.quiet", leave, icon("leave")),
    read_only
      ? h("span.pill", "Read-only")
      : h("a.button.primary", { href: "#/new" }, icon("plus"), "New task"),
  );
}

/** @param {Store} store @param {AbortSignal} signal */
function banner(store, signal) {
  const element = h("div.banner", { role: "status" });
  store.watch(
    () => store.connection === "lost",
    (isLost) => fill(element, isLost && h("p", icon("running"), sentence(UNREACHABLE))),
    signal,
  );
  return element;
}

/** @param {Store} store @param {AbortSignal} signal */
function notices(store, signal) {
  const element = h("div.notices", { role: "status" });
  /** @param {Event} event */
  const report = (event) =>
    store.notify({
      tone: "error",
      text: `An earlier action failed. ${capital(/** @type {CustomEvent<string>} */ (event).detail)}`,
    });
  addEventListener("unseenfailure", report, { signal });
  /** @param {Notice} notice */
  const create = (notice) => {
    const { tone, text, href } = notice;
    const onclick = () => store.dismiss(notice);
    const card = callout(tone, text, null, href && h("p", h("a", { href, onclick }, "Open it")));
    card.append(h("button.quiet", { "aria-label": "Dismiss", onclick }, icon("close")));
    return { element: card };
  };
  store.watch(
    () => store.notices,
    keyed(element, (notice) => notice, create),
    signal,
  );
  return element;
}

/** @param {KeyboardEvent} event @param {Store} store @param {TaskList} list */
function shortcut(event, store, list) {
  const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  /** @type {Record<string, (() => void) | undefined>} */
  const actions = {
    "/": () => list.search.focus(),
    j: () => list.rows.step(1),
    k: () => list.rows.step(-1),
    n: () => (location.hash = store.link("new")),
    Escape: () => (location.hash = store.link("")),
  };
  if (actions[event.key]) event.preventDefault();
  actions[event.key]?.();
}

/** A choice that agrees with the system's is not kept, so the page follows the system again. */
function switchTheme() {
  const opposite = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  if (localStorage.getItem(THEME)) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, opposite);
  applyTheme();
}

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}
