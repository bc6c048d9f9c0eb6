// Gives each test its own daemon, and fails it on any error in the page's console, any dialog
// that it did not expect, and any request to another host.
import { test as base, expect } from "@playwright/test";
import axe from "axe-core";
import { Daemon } from "./daemon.js";

export { expect };

export const test = base.extend({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from here.
  daemon: async ({}, use) => {
    const daemon = new Daemon();
    await daemon.launch();
    await use(daemon);
    await daemon.remove();
  },

  // The browser itself logs each call that fails. A test that provokes one adds its pattern.
  // eslint-disable-next-line no-empty-pattern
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
