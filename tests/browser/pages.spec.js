// The pages beside the list, and how every page fits a screen.
import {
  bash,
  button,
  conversation,
  DESKTOP,
  expect,
  expectAccessible,
  PHONE,
  test,
} from "./fixtures.js";
import { stage } from "./scene.js";

for (const [device, viewport] of Object.entries({
  desktop: DESKTOP,
  phone: { ...PHONE, width: 360 },
})) {
  test(`every page has its content and is accessible on a ${device}`, async ({
    page,
    daemon,
    open,
  }) => {
    const { fix, review } = await stage(daemon);
    await page.setViewportSize(viewport);
    const check = async (selector, text) => {
      await expect(page.locator(selector).filter({ hasText: text }).first()).toBeVisible();
      await expectAccessible(page);
    };
    const visit = (route) => page.goto(`${daemon.url}/#/${route}`);
    await open();
    await check(".row", "Waiting for approval");
    await visit(`tasks/${fix}`);
    await page.locator(".call summary").first().click();
    await check(".call .box", "FAILED");
    await page.getByRole("button", { name: /^Changes/ }).click();
    await check("[data-change=added]", "from_secs");
    await page.getByRole("button", { name: /^Details/ }).click();
    await check("dd", fix);
    await visit(`tasks/${review}`);
    await check(".markdown td", "src/refund.rs");
    await visit("new");
    await page.getByText("More options").click();
    await check("label", "Attachments");

    await visit("timeline");
    await expect(page.locator(".track a")).toHaveCount(14);
    await expect(page.locator(".track a[data-tone=error]")).toHaveAccessibleName(/payment client/);
    await check(".totals li", "Failed");
    await visit("doctor");
    await check(".card", "npm install -g @openai/codex");
    await visit("api");
    const { paths } = await daemon.call("GET", "/openapi.json");
    await expect(page.locator(".route")).toHaveCount(
      Object.values(paths).flatMap(Object.keys).length,
    );
    await page.getByText("Start a task").click();
    await check(".entry", "stall_timeout");
    await visit("usage");
    await check(".breakdown", "claude");
    await visit("nodes");
    await check(".machine", "running");
    await visit("races");
    await check(".races li", "won");
    await page.locator(".races a").click();
    await check(".work .line", "from_secs");
  });
}

test("a phone keeps a table readable, and on its side keeps room for the conversation", async ({
  page,
  daemon,
  open,
}) => {
  const cell = "several words that belong together";
  const table = `|a|b|c|d|\n|-|-|-|-:|\n|${cell}|${cell}|${cell}|12|`;
  await page.setViewportSize(PHONE);
  await open(`tasks/${await daemon.scripted("compare", [{ say: table }, bash("make")])}`);
  await expect(page.locator("td").last()).toHaveCSS("text-align", /right/);
  expect((await page.locator("td").first().boundingBox()).width).toBeGreaterThan(150);
  await page.setViewportSize({ width: PHONE.height, height: PHONE.width });
  await expect(button(page, "Allow")).toBeInViewport();
  expect((await conversation(page).boundingBox()).height).toBeGreaterThan(250);
});

test("usage is charted by day, agent and project @firefox", async ({ page, daemon, open }) => {
  const day = (back) => new Date(Date.now() - back * 86_400_000).toISOString().slice(0, 10);
  daemon.charge(day(2), [
    ["claude", "shop", 3],
    ["codex", "shop", 1],
    ["codex", "", ""],
  ]);
  daemon.charge(day(20), [["codex", "blog", 8]]);
  await open("usage");
  const chart = (name) => page.getByRole("list", { name }).getByRole("listitem");
  await expect(chart("By agent")).toHaveText(["codex$9.00", "claude$3.00"]);
  await expect(chart("By project")).toHaveText(["blog$8.00", "shop$4.00", "(none)$0.00"]);
  await expect(chart("By day")).toHaveCount(30);
  await expect(chart("By day").filter({ hasText: "$4.00" })).toHaveCSS("--share", "0.5");
  await expect(page.locator(".callout")).toContainText("The cost of 1 turn is not known");
  await button(page, "7 days").click();
  await button(page, "Turns").click();
  await page.reload();
  await expect(chart("By agent")).toHaveText(["codex2", "claude1"]);
});

test("the API page says to set $ID, and its commands can be copied", async ({ page, open }) => {
  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await open("api");
  await expect(page.getByText("Set $ID to a task's id")).toBeVisible();
  await page.getByText("Start a task").click();
  await button(page.locator(".route[open]"), "Copy").click();
  await expect
    .poll(() => page.evaluate(() => navigator.clipboard.readText()))
    .toMatch(/^curl -X POST/);
});

test.describe(() => {
  test.use({ agents: { scripted: [] } });

  test("with no coding CLI the form leads to the doctor, whose advice works at once", async ({
    page,
    daemon,
    open,
  }) => {
    await open("new");
    await page.getByRole("link", { name: "See how to install one" }).click();
    await expect(page.locator(".lead")).toContainText("Coding CLIs that are ready: 0 of");
    const card = page.locator(".card", { has: page.getByRole("heading", { name: "claude" }) });
    await expect(card).toContainText("search_paths");
    daemon.write("elsewhere/absent-claude", daemon.read("bin/scripted"), 0o755);
    const advice = `search_paths = ["${daemon.path("elsewhere")}"]\nenv = { ANTHROPIC_API_KEY = "dummy" }`;
    daemon.write(
      "config.toml",
      daemon.read("config.toml").replace("[agents.claude]", `$&\n${advice}`),
    );
    await button(page, "Check again").click();
    await expect(card.locator(".pill")).toHaveText("Ready");
  });
});
