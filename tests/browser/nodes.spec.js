// A cluster of two real daemons, seen through one of them.
import {
  button,
  conversation,
  expect,
  expectAccessible,
  PHONE,
  status,
  test,
  waitFor,
} from "./fixtures.js";

const card = (page, name) => page.getByRole("region", { name });

test("a node is drained, runs a task, goes away and comes back", async ({
  page,
  rack,
  open,
  provoked,
}) => {
  provoked.push(/status of 503/);
  rack.teach("from afar", [{ say: "I am on it." }, { hang: true }]);
  await page.setViewportSize(PHONE);
  await open("nodes");
  await expect(card(page, "desk")).toContainText("Serves this page");
  await button(card(page, "rack"), "Drain").click();
  await expect(card(page, "rack").locator(".pill")).toHaveText("Draining");
  await expectAccessible(page);
  await button(card(page, "rack"), "Take tasks again").click();
  await expect(card(page, "rack").locator(".pill")).toHaveText("Online");

  await page.getByRole("link", { name: "New task" }).click();
  await page.getByLabel("Prompt").fill("hello from afar");
  await page.getByRole("combobox", { name: "Node" }).selectOption("rack");
  await button(page, "Start task").click();
  await expect(conversation(page)).toContainText("I am on it.");
  await expect(page.locator(".fact.node")).toHaveText("rack");

  await rack.end("SIGKILL");
  await expect(page.getByRole("heading", { name: "rack is away" })).toBeVisible();
  await page.getByRole("link", { name: "See all tasks" }).click();
  await expect(page.locator(".row")).toContainText("rack has been away for");
  await page.getByRole("link", { name: "Nodes" }).click();
  await expect(card(page, "rack")).toContainText(/Away.*Last seen/);
  await page.getByRole("link", { name: "Usage" }).click();
  await expect(page.locator(".callout").first()).toContainText("nodes that are away: rack");
  await page.getByRole("link", { name: "Tasks", exact: true }).click();
  await page.locator(".row").click();
  await expect(page.getByRole("heading", { name: "rack is away" })).toBeVisible();
  await rack.launch();
  await expect(conversation(page)).toContainText("I am on it.");
  await button(page, "Stop").click();
  await expect(status(page)).toHaveText("Stopped");
});

test("a task that no node has taken says why, and is followed once one has", async ({
  page,
  daemon,
  rack,
  open,
  provoked,
}) => {
  provoked.push(/status of 409/);
  await open("nodes");
  await expect(card(page, "rack")).toContainText("Online");
  await daemon.shell("sleep 600");
  await rack.shell(waitFor("go"));
  for (const node of ["desk", "rack"])
    await expect(card(page, node)).toContainText("1 of 1 running");
  await open(`tasks/${await daemon.shell("**later**", { agent: "claude", cwd: null })}`);
  await expect(page.locator(".progress")).toContainText("Queued: ");
  await expect(page.locator(".fact.node")).toHaveCount(0);
  rack.write("storefront/go", "");
  await expect(page.locator(".markdown strong")).toHaveText("later");
  await expect(page.locator(".fact.node")).toHaveText("rack");
});
