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
    // The stock Firefox, over WebDriver BiDi, for the tests that are marked for it.
    {
      name: "firefox",
      grep: /@firefox/,
      use: {
        browserName: "firefox",
        channel: "moz-firefox",
        // It cannot emulate media features.
        colorScheme: null,
        reducedMotion: null,
        forcedColors: null,
        contrast: null,
        launchOptions: { executablePath: find("FIREFOX", "firefox-esr") },
      },
    },
  ],
});
