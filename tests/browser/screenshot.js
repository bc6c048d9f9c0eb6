// Writes the pictures of docs/dashboard.md: `node tests/browser/screenshot.js`, after `cargo build`.
import { withPage } from "./daemon.js";
import { AGENTS, stage } from "./scene.js";

const DOCS = `${import.meta.dirname}/../../docs`;
const screen = {
  viewport: { width: 1360, height: 892 },
  deviceScaleFactor: 1.25,
  reducedMotion: "reduce",
};

await withPage(AGENTS, screen, async (daemon, page) => {
  const { fix, race } = await stage(daemon, AGENTS);
  await page.goto(`${daemon.url}/#token=${daemon.token}`);
  await page.locator(`a[href$="${fix}"]`).click();
  await page.locator(".markdown strong").waitFor();
  await page.getByRole("button", { name: "Deny", disabled: false }).waitFor();
  await page.screenshot({ path: `${DOCS}/dashboard.png` });

  await page.setViewportSize({ width: 390, height: 780 });
  const phones = [await page.screenshot()];
  await page.goto(`${daemon.url}/#/races/${race}`);
  await page.locator(".work .line").last().waitFor({ state: "attached" });
  phones.push(await page.screenshot());
  await page.getByRole("link", { name: "Review and merge" }).click();
  await page.locator("[data-change=added]").last().click();
  await page.keyboard.type("Add a test for this.");
  phones.splice(1, 0, await page.screenshot());

  const sheet = await page
    .context()
    .browser()
    .newPage({ ...screen, viewport: { width: 1256, height: 820 } });
  const style = "width: 390px; border: 1px solid #cfd0db; border-radius: 18px";
  const pictures = phones.map(
    (png) => `<img style="${style}" src="data:image/png;base64,${png.toString("base64")}">`,
  );
  await sheet.setContent(
    `<body style="display: flex; gap: 20px; margin: 19px 20px">${pictures.join("")}`,
  );
  await sheet.screenshot({ path: `${DOCS}/dashboard-phone.png` });
});
