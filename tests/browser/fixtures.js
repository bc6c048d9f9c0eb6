// Gives each test its own daemon, and fails it on any error in the page's console, any dialog
// that it did not expect, and any request to another host.
import { readFileSync } from "node:fs";
import { test as base, expect } from "@playwright/test";
import axe from "axe-core";
import { Daemon } from "./daemon.js";
import { startNats } from "./nats.js";

export { expect };

export const DESKTOP = { width: 1360, height: 860 };
export const PHONE = { width: 390, height: 780 };

export const button = (page, name) => page.getByRole("button", { name, exact: true });
export const status = (page) => page.locator(".headline .pill");
export const conversation = (page) => page.getByRole("region", { name: "Conversation" });
export const titles = (page) => page.locator(".row .title");

// For scripts: a line of bash that waits for a file, and steps of agent.js.
export const waitFor = (file) => `until [ -e ${file} ]; do sleep 0.05; done`;
export const bash = (command) => ({ tool: "Bash", input: { command } });
export const ask = (question, labels, more) => ({
  tool: "AskUserQuestion",
  input: { questions: [{ question, options: labels.map((label) => ({ label })), ...more }] },
});

export async function send(page, message, how = "Send") {
  await page.getByLabel("Message", { exact: true }).fill(message);
  await button(page, how).click();
}

export async function downloaded(page, name) {
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, name).click()]);
  return readFileSync(await download.path(), "utf8");
}

// Lets the next POST to `url` reach the daemon. `meddle` then decides what the page gets.
export function intercept(page, url, meddle) {
  let isArmed = true;
  return page.route(url, async (route) => {
    if (!isArmed || route.request().method() !== "POST") return route.fallback();
    isArmed = false;
    await meddle(route, await route.fetch());
  });
}

export const test = base.extend({
  // Those that run agent.js.
  agents: [{ scripted: ["claude"] }, { option: true }],

  daemon: async ({ agents }, use) => {
    const daemon = new Daemon(agents.scripted);
    await daemon.launch();
    await use(daemon);
    await daemon.remove();
  },

  // Joins `daemon` as the node `desk` and another as `rack`, through a NATS of their own.
  rack: async ({ daemon, page }, use) => {
    const [nats, rack] = [await startNats(daemon.path("nats")), new Daemon()];
    await daemon.end("SIGTERM");
    for (const [node, it] of Object.entries({ desk: daemon, rack })) {
      it.write("config.toml", `max_running = 1\n${it.read("config.toml")}`);
      it.configure(`[cluster]\nurl = "${nats.url}"\nnode = "${node}"\n`);
      await it.launch();
    }
    await use(rack);
    await page.close();
    await rack.remove();
    await nats.end();
  },

  // The browser itself logs each call that fails. A test that provokes one adds its pattern.
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from here.
  provoked: async ({}, use) => use([]),

  page: async ({ page, daemon, provoked }, use) => {
    const faults = [];
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on(
      "request",
      (request) => request.url().includes(daemon.url) || faults.push(request.url()),
    );
    page.on("dialog", (dialog) => {
      if (dialog.type() !== "confirm") faults.push(`a dialog: ${dialog.message()}`);
      return dialog.accept();
    });
    await use(page);
    expect(faults.filter((fault) => !provoked.some((pattern) => pattern.test(fault)))).toEqual([]);
  },

  // Signs in, and goes to a route.
  open: async ({ page, daemon }, use) => {
    await use(async (route = "", token = daemon.token) => {
      await page.goto(`${daemon.url}/#token=${token}`);
      await expect(page.locator(".connection")).toHaveAttribute("data-state", "live");
      if (route) await page.goto(`${daemon.url}/#/${route}`);
    });
  },
});

// No serious or critical finding of axe-core, in light or in dark, and nothing sticks out sideways.
export async function expectAccessible(page) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  for (const [colorScheme, only] of [
    ["dark", { runOnly: ["color-contrast"] }],
    ["light", {}],
  ]) {
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate(
      (only) => window.axe.run({ ...only, preload: false }),
      only,
    );
    const serious = violations.filter(
      ({ impact }) => impact === "serious" || impact === "critical",
    );
    expect(
      serious.flatMap(({ id, nodes }) =>
        nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`),
      ),
    ).toEqual([]);
  }
  const wide = () =>
    [...document.querySelectorAll("html, .scroller")].filter(
      (it) => it.scrollWidth > it.clientWidth,
    ).length;
  expect(await page.evaluate(wide)).toBe(0);
}
