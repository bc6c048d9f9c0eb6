// Writes docs/dashboard.png: `node tests/browser/screenshot.js`, after `cargo build`.
import { withPage } from "./daemon.js";
import { AGENTS, stage } from "./scene.js";

const screen = { viewport: { width: 1360, height: 892 }, deviceScaleFactor: 1.25 };

await withPage(AGENTS, screen, async (daemon, page) => {
  const { fix } = await stage(daemon, AGENTS);
  await page.goto(`${daemon.url}/#token=${daemon.token}`);
  await page.locator(`a[href$="${fix}"]`).click();
  await page.locator(".markdown strong").waitFor();
  await page.locator(".call summary").first().click();
  await page.locator(".call .box").waitFor();
  await page.screenshot({
    path: `${import.meta.dirname}/../../docs/dashboard.png`,
    animations: "disabled",
  });
});
