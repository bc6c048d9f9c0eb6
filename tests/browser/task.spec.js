// One task, from its start to its deletion.
import { readFileSync } from "node:fs";
import { expect, test } from "./fixtures.js";

const status = (page) => page.locator(".headline .pill");
const conversation = (page) => page.getByRole("region", { name: "Conversation" });
const button = (page, name) => page.getByRole("button", { name, exact: true });
const waitFor = (file) => `until [ -e ${file} ]; do sleep 0.05; done`;

async function send(page, message, how = "Send") {
  await page.getByLabel("Message").fill(message);
  await button(page, how).click();
}

test("a task is started, approved, watched, sent to, stopped and deleted", async ({
  page,
  daemon,
  open,
  provoked,
}) => {
  await open();
  await page.getByRole("link", { name: "Start the first task" }).click();
  const script = `echo $((6 * 7)); ${waitFor("go")}; echo $((7 * 8))`;
  await page.getByLabel("Prompt").fill(script);
  await page.getByRole("combobox", { name: "Agent", exact: true }).selectOption("shell");
  await page.getByRole("radio", { name: /^Ask/ }).check();
  provoked.push(/status of 40[04]/);
  await page.getByLabel("Directory").fill(daemon.path("absent"));
  await button(page, "Start task").click();
  await expect(page.locator(".start [role=alert]")).toContainText("cwd");
  await page.getByLabel("Directory").fill(daemon.project);
  await button(page, "Start task").click();

  await expect(page.locator(".request pre")).toHaveText(script);
  await expect(page).toHaveTitle("(1) subagentd");
  await button(page, "Allow").click();
  await expect(page.locator(".output")).toHaveText("42");
  await expect(status(page)).toHaveText("Running");
  daemon.write("storefront/go", "");
  await expect(page.locator(".output")).toHaveText("42 56");
  await expect(status(page)).toHaveText("Done");

  await send(page, "echo again; sleep 600");
  await expect(page.locator(".output").last()).toHaveText("again");
  await expect(page.getByLabel("Message")).toHaveValue("");
  await button(page, "Stop").click();
  await expect(status(page)).toHaveText("Stopped");

  await button(page, "Delete").click();
  await expect(page.getByRole("heading", { name: "No tasks yet" })).toBeVisible();
});

test("tool calls fold, and requests are allowed for good, denied and answered", async ({
  page,
  daemon,
  open,
}) => {
  const make = { tool: "Bash", input: { command: "make" }, output: "compiled 3 files" };
  const write = { tool: "Write", input: { file_path: "notes.txt", content: "a new line\n" } };
  const questions = [
    { question: "Which colour?", options: [{ label: "Red" }, { label: "Blue" }] },
    { question: "Which name?", options: [] },
  ];
  const steps = [
    make,
    make,
    write,
    { tool: "AskUserQuestion", input: { questions } },
    { say: "All **done**" },
    { say: "." },
  ];
  await open(`tasks/${await daemon.scripted("build it", steps, { mode: "ask" })}`);

  await expect(page.locator(".request .rules code")).toHaveText(["make"]);
  await button(page, "Always allow").click();
  await expect(page.locator(".request [data-change=added]")).toHaveText("+a new line");
  await page.getByLabel("Reason for denying").fill("not that file");
  await button(page, "Deny").click();
  await button(page, "Blue").click();
  await expect(page.locator(".request")).toContainText("Which name?");
  await page.getByLabel("Your answer").fill("limiter");
  await page.keyboard.press("Enter");

  await expect(status(page)).toHaveText("Done");
  await expect(conversation(page).locator(".markdown strong")).toHaveText(["done"]);
  await expect(page.locator(".settled summary")).toHaveText([
    /^Always allowed by main.*make/,
    /^Denied by main.*not that file/,
    /^Answered by main.*Blue/,
    /^Answered by main.*limiter/,
  ]);
  await expect(page.getByText("compiled 3 files")).toHaveCount(0);
  await page.locator(".call summary").first().click();
  await expect(page.getByText("compiled 3 files")).toBeVisible();
});

test("a message is queued behind a turn, or interrupts it", async ({ page, daemon, open }) => {
  await open(`tasks/${await daemon.scripted("work", [{ say: "Working on it" }, { hang: true }])}`);
  await expect(conversation(page)).toContainText("Working on it");
  await send(page, "later", "Queue");
  await expect(page.locator(".message").last()).toContainText("Not delivered yet");
  await send(page, "change course", "Interrupt");
  await expect(conversation(page)).toContainText("Turn 1 interrupted");
  await expect(conversation(page)).toContainText("change course");
  await expect(status(page)).toHaveText("Done");
  await expect(page.locator(".markdown").last()).toContainText("Heard:");
  await expect(conversation(page)).not.toContainText("Not delivered yet");
});

test("the diff is coloured, and the patch and the files download", async ({
  page,
  daemon,
  open,
}) => {
  daemon.commit({ "kept.txt": "one\n-- two\nthree\n", "gone.txt": "bye\n" });
  const script =
    "printf 'one\\n2\\nthree\\n' > kept.txt; rm gone.txt; seq 2000 > 'größe 1.txt'; printf '\\0' > blob";
  await open(`tasks/${await daemon.settled(daemon.shell(script, { worktree: true }))}`);
  await page.getByRole("button", { name: /^Changes/ }).click();
  await expect(page.locator(".file summary")).toHaveText([
    /^blobnewbinary/,
    /^gone.txtdeleted/,
    /^größe 1.txtnew\+2000/,
    /^kept.txt\+1 −1/,
  ]);
  const [removed, added] = ["removed", "added"].map((change) =>
    page.locator(".file").last().locator(`[data-change=${change}]`),
  );
  await expect(removed).toHaveText("--- two");
  await expect(added).toHaveAttribute("data-after", "2");
  await expect(added).not.toHaveCSS(
    "color",
    await removed.evaluate((line) => getComputedStyle(line).color),
  );
  await page.getByText("größe 1.txt", { exact: true }).click();
  await page.getByRole("button", { name: /^Show more/ }).click();
  await expect(page.locator("[data-after='2000']")).toHaveText("+2000");

  const downloaded = async (name) => {
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      button(page, name).click(),
    ]);
    return readFileSync(await download.path(), "utf8");
  };
  expect(await downloaded("Patch")).toContain("\n--- two\n+2\n");
  await page.getByRole("button", { name: /^Details/ }).click();
  expect(await downloaded("prompt.txt")).toBe(script);
});

test("the page says that the daemon is away, and loses nothing when it is back", async ({
  page,
  daemon,
  open,
  provoked,
}) => {
  provoked.push(/net::ERR_/);
  const id = await daemon.shell(
    `echo before; ${waitFor("away")}; echo during; ${waitFor("back")}; echo after`,
  );
  await open(`tasks/${id}`);
  await expect(page.locator(".output")).toHaveText("before");
  await daemon.end("SIGKILL");
  await expect(page.locator(".banner")).toContainText("Reconnecting");
  await send(page, "echo sent");
  await expect(page.locator(".dock [role=alert]")).toContainText("cannot be reached");
  daemon.write("storefront/away", "");

  await daemon.launch();
  await expect(page.locator(".banner")).toBeEmpty();
  await expect(page.locator(".output")).toHaveText("before during");
  daemon.write("storefront/back", "");
  await expect(page.locator(".row")).toContainText("Done");
  await button(page, "Send").click();
  await expect(page.locator(".output")).toHaveText(["before during after", "sent"]);
});

test("hostile HTML stays text wherever it is shown", async ({ page, daemon, open }) => {
  const html = "<img src=x onerror=alert(1)><script>alert(2)</script>";
  const markdown = `${html}\n\n[link](javascript:alert(3)) ![picture](${daemon.url}/picture.png)`;
  daemon.commit({ "a.txt": "" });
  const steps = [
    { say: markdown },
    { tool: "Write", input: { file_path: "<b>.txt", content: html }, output: html },
    { tool: "Bash", input: { command: `make '${html}' \u202e` } },
    { say: markdown },
  ];
  await open(
    `tasks/${await daemon.scripted(html, steps, { worktree: true, metadata: { [html]: html } })}`,
  );
  await expect(page.locator(".request pre")).toHaveText(`make '${html}' U+202E`);
  await page.locator(".call summary").first().click();
  await button(page, "Allow").click();
  await expect(status(page)).toHaveText("Done");
  for (const place of [".row .title", ".task h1", ".message", ".call .box", ".markdown p"]) {
    await expect(page.locator(place).first()).toHaveText(html);
  }
  await expect(page.locator(".markdown a[href]")).toHaveText(["picture", "picture"]);
  for (const tab of [/^Answer/, /^Changes/, /^Details/]) {
    await page.getByRole("button", { name: tab }).click();
    await expect(page.locator(".panel:not([inert])")).toContainText(html);
  }
  await expect(
    page.locator("main").locator("img, script, b, [onerror], [href^=javascript]"),
  ).toHaveCount(0);
});

test("of a very long log only a window is on the page, live or afterwards", async ({
  page,
  daemon,
  open,
}) => {
  const id = await daemon.shell(`echo ready; ${waitFor("go")}; seq 2000000`);
  await open(`tasks/${id}`);
  await expect(page.locator(".output")).toHaveText("ready");
  daemon.write("storefront/go", "");
  const shown = () => page.locator(".blocks").evaluate((blocks) => blocks.textContent.length);
  const expectTheEnd = async () => {
    await expect(page.getByText("Turn 1 done")).toBeInViewport();
    expect(await page.locator(".output").evaluate((output) => output.textContent.slice(-16))).toBe(
      "1999999\n2000000\n",
    );
    expect(await shown()).toBeLessThan(500_000);
  };
  await expectTheEnd();
  await page.reload();
  await expectTheEnd();

  const before = await shown();
  await page.getByRole("button", { name: /^Show earlier/ }).click();
  await expect.poll(shown).toBeGreaterThan(before);
  await button(page, "Latest").click();
  await expect(page.getByText("Turn 1 done")).toBeInViewport();
});

test("a failure shows its cause and hint, and a deleted task says that it is gone", async ({
  page,
  daemon,
  open,
  provoked,
}) => {
  const id = await daemon.settled(daemon.shell("echo $((6 * 7)) went wrong >&2; exit 3"));
  await open(`tasks/${id.slice(0, 8)}`);
  await expect(status(page)).toHaveText("Failed");
  await expect(conversation(page).locator("figure")).toContainText("42 went wrong");
  await expect(conversation(page).locator(".callout")).toContainText("stderr.log");
  provoked.push(/status of 404/);
  await daemon.call("DELETE", `/v1/tasks/${id}`);
  await expect(page.getByRole("heading", { name: "There is no such task" })).toBeVisible();
});

test("a terminal agent shows its screen", async ({ page, daemon, open }) => {
  await open(`tasks/${await daemon.shell("echo $((6 * 7))", { agent: "terminal" })}`);
  const screen = page.getByRole("figure", { name: "Screen" });
  await expect(screen).toContainText("42");
  await send(page, "echo $((700 * 8))");
  await expect(screen).toContainText("5600");
});
