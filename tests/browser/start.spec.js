// The form that starts a task or a race.
import { button, conversation, expect, intercept, PHONE, status, test } from "./fixtures.js";

test.use({ agents: { scripted: ["claude", "codex"] } });

const agent = (page, name = "Agent") => page.getByRole("combobox", { name, exact: true });
const mode = (page, name) => page.getByRole("radio", { name: new RegExp(`^${name}`) });

test("a mode never widens by itself", async ({ page, daemon, open }) => {
  daemon.configure(`[projects.a]\npath = "${daemon.path("user")}"\nmode = "edit"\n`);
  daemon.addProject({ mode: "full", worktree: false });
  await open("new");
  await expect(mode(page, "Edit")).toBeChecked();
  await agent(page).selectOption("shell");
  await page.getByRole("combobox", { name: "Project" }).selectOption("storefront");
  await expect(page.getByText("This project usually runs in Full.")).toBeVisible();
  await expect(mode(page, "Edit")).toBeChecked();

  await mode(page, "Read-only").check();
  await page.getByLabel("Prompt").fill("look around");
  // A terminal cannot be held to reading.
  await agent(page).selectOption("terminal");
  await expect(page.getByText("Read-only is not possible")).toBeVisible();
  await button(page, "Start task").click();
  await agent(page).selectOption("codex");
  await button(page, "Start task").click();
  await expect(status(page)).toHaveText("Done");
  expect(await daemon.tasks()).toMatchObject([
    { agent: "codex", mode: "read-only", project: "storefront" },
  ]);
  await open("new");
  await expect(mode(page, "Read-only")).toBeChecked();
});

test("a project's defaults fill in only what was not chosen", async ({ page, daemon, open }) => {
  daemon.configure(`[projects.a]\npath = "${daemon.path("user")}"\nagent = "codex"\n`);
  daemon.addProject({ agent: "claude", worktree: true });
  const project = page.getByRole("combobox", { name: "Project" });
  const worktree = page.getByLabel("Work in a new git worktree");
  await open("new");
  await project.selectOption("storefront");
  await expect(agent(page)).toHaveValue("claude");
  await expect(worktree).toBeChecked();
  await project.selectOption("a");
  await expect(agent(page)).toHaveValue("codex");
  await expect(worktree).not.toBeChecked();

  await agent(page).selectOption("shell");
  await worktree.check();
  for (const name of ["storefront", "a"]) await project.selectOption(name);
  await expect(page.getByText(daemon.path("user"), { exact: true })).toBeVisible();
  await expect(agent(page)).toHaveValue("shell");
  await expect(worktree).toBeChecked();
});

test("the whole draft outlasts another page and a reload @firefox", async ({
  page,
  daemon,
  open,
}) => {
  daemon.commit({ a: "" });
  await open("new");
  await page.getByLabel("Prompt").fill("tidy up");
  await agent(page).selectOption("codex");
  await page.getByLabel("Directory").fill(daemon.project);
  await mode(page, "Ask").check();
  await page.getByLabel("Work in a new git worktree").check();
  await page.getByText("More options").click();
  await page.getByLabel("Budget in dollars").fill("1.5");
  await page.getByRole("link", { name: "Doctor" }).click();
  await page.goBack();
  await expect(agent(page)).toHaveValue("codex");
  await page.reload();
  await expect(page.getByLabel("Budget in dollars")).toHaveValue("1.5");
  await button(page, "Start task").click();
  await expect(status(page)).toHaveText("Done");
  expect(await daemon.tasks()).toMatchObject([
    {
      title: "tidy up",
      agent: "codex",
      mode: "ask",
      worktree: { repository: daemon.project },
      budget: { cost_usd: 1.5 },
    },
  ]);
  await page.getByRole("link", { name: "New task" }).click();
  await expect(page.getByLabel("Prompt")).toHaveValue("");
});

test("a start whose reply is lost runs once, also after a reload or an edit", async ({
  page,
  daemon,
  open,
  provoked,
}) => {
  provoked.push(/net::ERR_FAILED/, /status of 409/);
  const loseOne = async (prompt) => {
    await open("new");
    await intercept(page, "**/v1/tasks", (route) => route.abort());
    await page.getByLabel("Prompt").fill(prompt);
    await button(page, "Start task").click();
    await expect(page.getByRole("alert")).toContainText("No reply came");
  };
  await loseOne("first");
  await page.getByRole("link", { name: "Timeline" }).click();
  await page.reload();
  await page.getByRole("link", { name: "New task" }).click();
  await button(page, "Start task").click();
  await expect(conversation(page)).toContainText("Heard: first");

  await loseOne("second");
  await page.getByLabel("Prompt").fill("second, edited");
  await button(page, "Start task").click();
  await expect(page.getByRole("alert")).toContainText("Your earlier attempt did arrive");
  expect((await daemon.tasks()).map(({ title }) => title)).toEqual(["second", "first"]);
});

test("a slow start is stopped by Cancel, and does not pull the page away from another", async ({
  page,
  daemon,
  open,
}) => {
  daemon.teach("keep at it", [{ hang: true }]);
  for (const [link, notice, state] of [
    ["Cancel", "so it was stopped", "stopped"],
    ["Timeline", "The task has started", "running"],
  ]) {
    await open("new");
    await page.getByLabel("Prompt").fill("keep at it");
    await intercept(page, "**/v1/tasks", async (route, response) => {
      await page.getByRole("link", { name: link }).click();
      await expect(page.getByLabel("Prompt")).toBeHidden();
      await route.fulfill({ response });
    });
    await button(page, "Start task").click();
    await expect(page.locator(".notices")).toContainText(notice);
    expect(page.url()).not.toContain("#/tasks/");
    await expect.poll(async () => (await daemon.tasks())[0].status).toBe(state);
  }
});

test("refusals use the form's words, and an attachment is never dropped in silence", async ({
  page,
  daemon,
  open,
  provoked,
}) => {
  provoked.push(/status of 4/);
  daemon.configure("[limits]\nattachment_bytes = 2048\n");
  await daemon.end("SIGTERM");
  await daemon.launch();
  await open("new");
  await page.getByLabel("Prompt").fill("read this");
  await page.getByText("More options").click();
  await page
    .getByLabel("Attachments")
    .setInputFiles({ name: "log.txt", mimeType: "text/plain", buffer: Buffer.alloc(3000) });
  const expectRefusal = async (text) => {
    await button(page, "Start task").click();
    await expect(page.getByRole("alert")).toContainText(text);
  };
  await expectRefusal("“Attachments” hold over 2 KiB; send less, or put the files in “Directory”");
  await page.reload();
  await expectRefusal("Cannot read log.txt");
  await button(page, "Remove log.txt").click();
  await page.getByLabel("Time limit per turn").fill("soon");
  await expectRefusal("“Time limit per turn”");
  await expect(page.getByLabel("Time limit per turn")).toBeFocused();
});

test("a race is started, compared side by side and merged, on a phone @firefox", async ({
  page,
  daemon,
  open,
}) => {
  daemon.commit({ a: "wrong\n" });
  daemon.addProject({ check: "grep right a" });
  daemon.teach(
    "mend it",
    [
      { run: "echo right > a; seq 5 > extra" },
      { say: `The **long** way.${" On and on.".repeat(500)}` },
    ],
    "claude",
  );
  daemon.teach(
    "mend it",
    [{ run: "echo 'all right' > a" }, { say: "The **short** way." }],
    "codex",
  );
  await page.setViewportSize(PHONE);
  await open("races");
  await page.getByRole("link", { name: "New race" }).click();
  await page.getByLabel("Prompt").fill("mend it");
  await expect(agent(page, "Agent 2")).toHaveValue("codex");
  await page.getByLabel("Winner").selectOption("smallest");
  await button(page, "Start race").click();

  await expect(page.locator("header .pill")).toHaveText("codex won");
  const cards = page.locator(".entry-card");
  await expect(cards).toHaveText([
    /^codexWinnerCheckpassedChanges1 file \+1 −1/,
    /^claudeDoneCheckpassedChanges2 files \+6 −1/,
  ]);
  for (const card of await cards.all()) await expect(card).toBeInViewport({ ratio: 0.99 });
  await expect(page.locator(".work .markdown strong")).toHaveText(["short", "long"]);
  await expect(page.getByRole("link", { name: "Read the whole answer" })).toHaveCount(1);
  await expect(
    page.getByRole("region", { name: "Work of codex" }).locator("[data-change=added]"),
  ).toHaveText("+all right");
  await page.getByRole("link", { name: "Review and merge" }).click();
  await button(page, "Merge").click();
  await expect(page.getByText("The work is now in main.")).toBeVisible();
  expect(daemon.read("storefront/a")).toBe("all right\n");
});
