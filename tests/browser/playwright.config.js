import { execSync } from "node:child_process";
import { defineConfig } from "@playwright/test";

const find = (variable, name) =>
  process.env[variable] || execSync(`command -v ${name}`).toString().trim();

export const CHROMIUM = {
  executablePath: find("CHROMIUM", "chromium"),
  args: ["--disable-gpu", "--disable-quic"],
};

export default defineConfig({
  outputDir: "../../target/browser",
  reporter: "list",
  forbidOnly: true,
  fullyParallel: true,
  workers: 2,
  // Generous, since they only bound a failure.
  timeout: 180_000,
  expect: { timeout: 30_000 },
  use: {
    actionTimeout: 30_000,
    viewport: { width: 1360, height: 860 },
    reducedMotion: "reduce",
    screenshot: "only-on-failure",
  },
  projects: [
    { name: "chromium", use: { launchOptions: CHROMIUM } },
    // The stock Firefox, over WebDriver BiDi, for the tests that are marked for it. From 1.65 on,
    // Playwright sends a command that Firefox ESR 153 does not know.
    {
      name: "firefox",
      grep: /@firefox/,
      use: {
        browserName: "firefox",
        channel: "moz-firefox",
        launchOptions: { executablePath: find("FIREFOX", "firefox-esr") },
      },
    },
  ],
});
