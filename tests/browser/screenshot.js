// Writes docs/dashboard.png: `CHROMIUM=$(command -v chromium) node tests/browser/screenshot.js`.
import { chromium } from "@playwright/test";
import { Daemon } from "./daemon.js";
import { AGENTS, stage } from "./scene.js";

const daemon = new Daemon(AGENTS);
await daemon.launch();
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
try {
  const { fix } = await stage(daemon, AGENTS);
  const page = await browser.newPage({
    viewport: { width: 1360, height: 900 },
    deviceScaleFactor: 1.5,
  });
  await page.goto(`${daemon.url}/#token=${daemon.token}`);
  await page.locator(`a[href$="${fix}"]`).click();
  await page.locator(".markdown strong").waitFor();
  await page.screenshot({
    path: `${import.meta.dirname}/../../docs/dashboard.png`,
    animations: "disabled",
  });
} finally {
  await browser.close();
  await daemon.remove();
}
