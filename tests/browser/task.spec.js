// One task, from its start to its deletion.
import {
  button,
  conversation,
  downloaded,
  expect,
  send,
  status,
  test,
  waitFor,
} from "./fixtures.js";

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
  await expect(page.locator(".start [role=alert]")).toContainText(/^“Directory” ".*absent"/);
  await expect(page.getByLabel("Directory")).toBeFocused();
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
  await expect(page.getByLabel("Message", { exact: true })).toHaveValue("");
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

  await expect(page.getByLabel("Prefix to allow")).toHaveValue("make");
  await button(page, "Always allow").click();
  await expect(page.locator(".request [data-change=added]")).toHaveText("+a new line");
  await page.getByLabel("Reason or note").fill("not that file");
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
  await expect(page.locator(".dock [role=alert]")).toContainText("No reply came");
  daemon.write("storefront/away", "");

  await daemon.launch();
  await expect(page.locator(".banner")).toBeEmpty();
  await expect(page.locator(".dock [role=alert]")).toBeHidden();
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

test("a program's answer is shown as printed, and one that was cut short is marked", async ({
  page,
  daemon,
  open,
}) => {
  await open(
    `tasks/${await daemon.settled(daemon.shell("echo '2*3*4 = 24'; echo __init__.py"))}?tab=answer`,
  );
  const answer = page.getByRole("region", { name: "Answer" });
  await expect(answer.locator("pre")).toHaveText("2*3*4 = 24 __init__.py");
  await expect(answer).not.toContainText("partial");

  await open(
    `tasks/${await daemon.scripted("explain", [{ say: "The cause is" }, { hang: true }])}`,
  );
  await expect(conversation(page)).toContainText("The cause is");
  await button(page, "Stop").click();
  await button(page, "Answer").click();
  await expect(answer).toContainText("This answer is partial: its turn was stopped.");
  await page.reload();
  await expect(answer.locator(".markdown")).toHaveText("The cause is");
});

test("an earlier turn's failure stays in sight", async ({ page, daemon, open }) => {
  await open(`tasks/${await daemon.settled(daemon.shell("exit 3"))}`);
  await send(page, "echo mended");
  await expect(status(page)).toHaveText("Done");
  await expect(conversation(page).locator(".callout")).toHaveText([/3/]);
});

test("a queued task says why, and a spent budget is raised on the spot", async ({
  page,
  daemon,
  open,
}) => {
  const first = await daemon.shell(waitFor("go"));
  const steps = [{ say: "A long answer. ".repeat(50) }];
  const id = await daemon.scripted("write", steps, { after: [first], budget: { cost_usd: 0.09 } });
  await open(`tasks/${id}`);
  const { queued_reason } = await daemon.status(id);
  await expect(page.locator(".progress")).toContainText(`Queued: ${queued_reason}`);
  await expect(page.locator(".row[aria-current]")).toContainText(queued_reason);
  await expect(page.locator(".facts")).toContainText("0% of $0.09");
  daemon.write("storefront/go", "");
  await expect(page.locator(".facts")).toContainText("105% of $0.09");
  await page.getByLabel("New budget in dollars").fill("2");
  await button(page, "Raise it and go on").click();
  await expect(conversation(page)).toContainText("Heard: Go on.");
  await expect(page.locator(".facts")).toContainText("4% of $2.00");
});

test("artifacts are listed, previewed and downloaded", async ({ page, daemon, open }) => {
  daemon.write(
    "storefront/shot.png",
    await page.screenshot({ clip: { x: 0, y: 0, width: 30, height: 20 } }),
  );
  const script =
    'cp shot.png $SUBAGENTD_ARTIFACTS; echo "a,<b>" > "$SUBAGENTD_ARTIFACTS/50% #1.csv"';
  await open(`tasks/${await daemon.shell(script, { artifacts: true })}`);
  await button(page, "Artifacts 2").click();
  await expect(page.getByRole("img", { name: "shot.png" })).toHaveAttribute("width", "30");
  await expect(page.locator(".artifact pre")).toHaveText("a,<b>");
  expect(await downloaded(page, "Download 50% #1.csv")).toBe("a,<b>\n");
});

test.describe(() => {
  test.use({ agents: { scripted: ["claude", "codex"] } });

  test("a change of agent is told, and is no failure", async ({ page, daemon, open }) => {
    daemon.teach("", [{ say: "I took over." }], "codex");
    await open(
      `tasks/${await daemon.scripted("work", [{ refuse: 429 }], { fallback: ["codex"] })}`,
    );
    await expect(conversation(page)).toContainText(
      /claude is limited.*The task goes on.*Now with codex.*I took over/s,
    );
    await expect(status(page)).toHaveText("Done");
    await expect(page.locator(".facts .agent")).toHaveText("codex");
    await expect(conversation(page).locator(".callout[data-tone=error]")).toHaveCount(0);
    await expect(page.locator(".message")).toHaveText(["work"]);
  });
});
