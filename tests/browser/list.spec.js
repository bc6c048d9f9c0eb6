// The list of tasks, and the timeline.
import { expect, PHONE, test, titles } from "./fixtures.js";

const ago = (seconds) => new Date(Date.now() - seconds * 1000).toISOString();
const ran = (from, to) => ({ created_at: ago(from), started_at: ago(from), finished_at: ago(to) });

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
  await expect(allow).toBeEnabled();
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
    ...ran(20_000 - index, 20_000 - index),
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

test("directories are told apart and found, and a reload keeps the filters", async ({
  page,
  daemon,
  open,
}) => {
  for (const place of ["srv/api", "clients/acme/api"]) {
    daemon.write(`user/${place}/file`, "");
    await daemon.settled(daemon.shell(`echo ${place.length}`, { cwd: `~/${place}` }));
  }
  await daemon.settled(daemon.shell("true", { cwd: null }));
  await page.setViewportSize(PHONE);
  await open();
  await expect(page.locator(".row .where").filter({ visible: true })).toHaveText([
    "scratch",
    "acme/api",
    "srv/api",
  ]);
  for (const [words, found] of [
    ["work", []],
    ["scratch", ["true"]],
    ["acme/api/", ["echo 16"]],
    ["~/srv/api", ["echo 7"]],
  ]) {
    await page.getByLabel("Search tasks").fill(words);
    await expect(titles(page)).toHaveText(found);
  }
  await page.getByRole("button", { name: /^Done/ }).click();
  await page.getByLabel("Filter by agent").selectOption("shell");
  await titles(page).click();
  await page.reload();
  await page.getByRole("link", { name: "All tasks" }).click();
  await expect(page.getByLabel("Search tasks")).toHaveValue("~/srv/api");
  await expect(page.getByLabel("Filter by agent")).toHaveValue("shell");
  await expect(page.getByRole("button", { pressed: true })).toHaveText("Done 1");
});

test("a task that is resumed much later has two short runs, and rises in the list", async ({
  page,
  daemon,
  open,
}) => {
  const task_id = await daemon.settled(daemon.shell("exit 1"));
  await daemon.multiply(task_id, [{ task_id, title: "old", ...ran(1202, 1200) }]);
  await daemon.settled(daemon.shell("true"));
  await daemon.call("POST", `/v1/tasks/${task_id}/send?wait=60s`, { message: "true" });
  await open();
  await expect(titles(page)).toHaveText(["old", "true"]);
  await expect(page.locator(".row .doing").first()).toHaveText(/^Done in \d+s$/);
  await open("timeline");
  await expect(page.locator(".track").getByRole("link", { name: /^old/ })).toHaveCount(2);
  await expect(page.locator(".track [data-tone=error]")).toHaveAccessibleName(
    /^old · Failed · [12]s$/,
  );
});

test("on a crowded timeline failures and live tasks are seen, and it stays live under the pointer", async ({
  page,
  daemon,
  open,
}) => {
  const copies = Array.from({ length: 300 }, (_, index) => ({
    ...ran(400 - index / 9, 400 - index / 9),
    status: index < 15 ? "error" : "success",
  }));
  await daemon.multiply(await daemon.settled(daemon.shell("true")), copies);
  const live = await daemon.shell("sleep 600");
  await open("timeline");
  await page.getByRole("button", { name: "6 hours" }).click();
  await page.reload();
  await expect(page.getByRole("button", { pressed: true })).toHaveText("6 hours");
  await expect(page.locator(".track [data-tone=error]")).toHaveCount(15);
  const toneOnTop = (bar) => {
    const { x, y, width, height } = bar.getBoundingClientRect();
    return document.elementFromPoint(x + width / 2, y + height / 2).dataset.tone;
  };
  expect(await page.locator(".track [data-tone=error]").first().evaluate(toneOnTop)).toBe("error");

  const bar = page.locator(`.track a[href$="${live}"]`);
  await expect(bar).toHaveAttribute("data-tone", "running");
  await bar.hover();
  await bar.focus();
  await daemon.call("POST", `/v1/tasks/${live}/stop`);
  await expect(bar).toHaveAttribute("data-tone", "stopped");
  await expect(bar).toBeFocused();
  await page.locator(".totals").getByRole("link", { name: "15 Failed" }).click();
  await expect(page.getByRole("button", { pressed: true })).toHaveText("Failed 15");
});
