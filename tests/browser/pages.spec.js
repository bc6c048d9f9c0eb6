// Signing in, the list, and the pages beside it.
import { expect, expectAccessible, test } from "./fixtures.js";
import { stage } from "./scene.js";

const titles = (page) => page.locator(".row .title");

test("a link signs in and leaves no token in the address, and a wrong token is refused", async ({
  page,
  daemon,
  provoked,
}) => {
  await page.goto(daemon.cli("ui"));
  await expect(page.getByRole("heading", { name: "No tasks yet" })).toBeVisible();
  expect(page.url()).toBe(`${daemon.url}/#/`);
  await page.reload();
  await page.getByRole("button", { name: "Sign out" }).click();
  expect(await page.evaluate(() => localStorage.length)).toBe(0);

  provoked.push(/status of 401/);
  await page.getByLabel("Or paste a token").fill("wrong");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("alert")).toContainText("does not accept that token");
  await expectAccessible(page);
  await page.getByLabel("Or paste a token").fill(daemon.token);
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { name: "No tasks yet" })).toBeVisible();
});

test("the list is live, puts waiting tasks first, filters, and works by keyboard", async ({
  page,
  daemon,
  open,
}) => {
  await open();
  await daemon.settled(daemon.shell("rm oldest", { mode: "ask" }));
  await daemon.scripted("keep going", [{ hang: true }]);
  await daemon.settled(daemon.shell("exit 1"));
  await daemon.settled(daemon.shell("echo newest"));
  await expect(titles(page)).toHaveText(["rm oldest", "keep going", "echo newest", "exit 1"]);

  await page.getByRole("button", { name: "Failed 1" }).click();
  await expect(titles(page)).toHaveText(["exit 1"]);
  await page.getByLabel("Filter by agent").selectOption("claude");
  await expect(page.getByRole("heading", { name: "No task matches" })).toBeVisible();
  await page.getByLabel("Filter by agent").selectOption("shell");
  await page.getByRole("button", { name: /^All/ }).click();

  await page.keyboard.press("/");
  await page.keyboard.type("EST");
  await expect(titles(page)).toHaveText(["rm oldest", "echo newest"]);
  for (const key of ["ArrowDown", "j", "k", "Enter"]) await page.keyboard.press(key);
  await expect(page.locator(".request")).toBeVisible();
  const allow = page.getByRole("button", { name: "Allow", exact: true });
  await expect(async () => {
    await page.keyboard.press("Tab");
    await expect(allow).toBeFocused({ timeout: 1 });
  }).toPass({ intervals: [0] });
  await page.keyboard.press("Enter");
  await expect(page.locator(".settled")).toContainText("Allowed");
  await page.keyboard.press("n");
  await expect(page.getByLabel("Prompt")).toBeFocused();
});

test("of ten thousand tasks only those in sight are on the page", async ({
  page,
  daemon,
  open,
}) => {
  const copies = Array.from({ length: 9999 }, (_, index) => ({
    title: `copy ${index}.`,
    created_at: new Date(index * 1000).toISOString(),
  }));
  await daemon.multiply(await daemon.settled(daemon.shell("true")), copies);
  await open();
  await expect(page.getByRole("button", { name: "All 10,000" })).toBeVisible();
  await page.keyboard.press("j");
  await page.keyboard.press("End");
  await expect(page.locator(".row:focus .title")).toHaveText("copy 0.");
  await expect(page.locator(".row:focus")).toBeInViewport();
  expect(await titles(page).count()).toBeLessThan(40);
  await page.getByLabel("Search tasks").fill("copy 4321.");
  await expect(titles(page)).toHaveText(["copy 4321."]);
});

test("a hidden tab lets go of its stream, counts in its title, and catches up", async ({
  page,
  daemon,
  open,
}) => {
  const old = await daemon.settled(daemon.shell("echo old"));
  await open();
  await expect(titles(page)).toHaveText(["echo old"]);
  const hide = (value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  };
  const closed = page.waitForEvent("requestfailed", (request) =>
    request.url().endsWith("/v1/events"),
  );
  await page.evaluate(hide, true);
  await closed;
  await daemon.call("DELETE", `/v1/tasks/${old}`);
  await daemon.shell("rm new", { mode: "ask" });
  await expect(page).toHaveTitle("(1) subagentd");
  await page.evaluate(hide, false);
  await expect(titles(page)).toHaveText(["rm new"]);
});

test("a read-only token sees everything and has no controls", async ({ page, daemon, open }) => {
  const id = await daemon.scripted("look", [
    { say: "**Hello**" },
    { tool: "Bash", input: { command: "make" } },
  ]);
  await open(`tasks/${id}`, daemon.cli("token", "create", "wall", "--read-only"));
  await expect(page.locator(".request pre")).toHaveText("make");
  await expect(page.locator(".markdown strong")).toHaveText("Hello");
  await expect(page.locator(".task").getByRole("button")).toHaveText([
    "Conversation",
    "Answer",
    "Details",
  ]);
  await expect(page.locator(".task").getByRole("textbox")).toHaveCount(0);
  await expect(page.getByRole("link", { name: "New task" })).toHaveCount(0);
});

for (const [device, viewport] of Object.entries({
  desktop: { width: 1360, height: 860 },
  phone: { width: 360, height: 740 },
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
    await expect(page.locator(".track a")).toHaveCount(12);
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
  });
}
