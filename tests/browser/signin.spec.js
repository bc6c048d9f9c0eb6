// Signing in and out, in one tab and in two.
import { button, expect, expectAccessible, test } from "./fixtures.js";

const form = (page) => page.getByRole("heading", { name: "Sign in to subagentd" });

async function secondTab(page, url) {
  const tab = await page.context().newPage();
  await tab.goto(url);
  return tab;
}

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

test("a token that was cut short leads to the form", async ({ page, daemon }) => {
  await page.goto(`${daemon.url}/#token=${daemon.token.slice(0, 9)}…`);
  await expect(page.getByRole("alert")).toContainText("cut short");
  await page.evaluate(() => localStorage.setItem("subagentd.token", "abc…"));
  await page.reload();
  await expect(form(page)).toBeVisible();
});

test("all tabs sign out and in together, and drafts go with the sign-out @firefox", async ({
  page,
  daemon,
  open,
}) => {
  await open("new");
  await page.getByLabel("Prompt").fill("a secret plan");
  const other = await secondTab(page, daemon.url);
  await button(other, "Sign out").click();
  await expect(form(page)).toBeVisible();
  expect(await page.evaluate(() => sessionStorage.length)).toBe(0);
  await other.getByLabel("Or paste a token").fill(daemon.cli("token", "create", "guest"));
  await button(other, "Sign in").click();
  await expect(button(page, "Sign out")).toHaveAttribute("title", "Sign out (guest)");
  await expect(page.getByLabel("Prompt")).toHaveValue("");
});

test("a bad link, or a late refusal of an old token, leaves the good token alone", async ({
  page,
  daemon,
  open,
  provoked,
}) => {
  provoked.push(/status of 401/);
  await open("", daemon.cli("token", "create", "old"));
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await page.route("**/v1/markdown", (route) => released.then(() => route.continue()));
  const { task_id } = JSON.parse(await page.evaluate(startAsSignedIn));
  await Promise.all([
    page.waitForRequest("**/v1/markdown"),
    page.goto(`${daemon.url}/#/tasks/${task_id}`),
  ]);
  const other = await secondTab(page, `${daemon.url}/#token=${daemon.token}`);
  await expect(button(page, "Sign out")).toHaveAttribute("title", "Sign out (main)");
  daemon.cli("token", "revoke", "old");
  await Promise.all([page.waitForResponse((reply) => reply.status() === 401), release()]);

  await other.goto(`${daemon.url}/#token=wrong`);
  await expect(other.locator(".notices")).toContainText("still signed in as main");
  await page.reload();
  await expect(button(page, "Sign out")).toHaveAttribute("title", "Sign out (main)");
});

async function startAsSignedIn() {
  const headers = { authorization: `Bearer ${localStorage.getItem("subagentd.token")}` };
  const body = JSON.stringify({ agent: "claude", prompt: "hello" });
  return (await fetch("v1/tasks", { method: "POST", headers, body })).text();
}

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
