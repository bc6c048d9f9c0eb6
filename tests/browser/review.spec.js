// Reviewing changes, merging and pushing.
import {
  button,
  conversation,
  DESKTOP,
  downloaded,
  expect,
  intercept,
  PHONE,
  status,
  test,
  waitFor,
} from "./fixtures.js";

const write = (name, text) => ({ run: `printf '${text}' > ${name}` });
const line = (page, text) => page.locator(".patch .line", { hasText: text });
const landing = (page) => page.getByRole("region", { name: "Merge or push" });

for (const [device, viewport] of Object.entries({ phone: PHONE, desktop: DESKTOP })) {
  test(`the whole job is done on a ${device} @firefox`, async ({
    page,
    daemon,
    open,
    provoked,
  }) => {
    provoked.push(/status of 409/);
    daemon.commit({ "price.txt": "10\n", "name.txt": "shop\n" });
    // A sandbox sees the directories on PATH.
    const [ready, go] = [daemon.path("bin/ready"), daemon.path("bin/go")];
    const setup = `echo installing; ${waitFor(ready)}; echo installed`;
    const check = `echo testing; ${waitFor(go)}; ! grep '<<<' price.txt && echo all passed`;
    daemon.addProject({ mode: "auto", setup, check });
    daemon.teach("raise the price", [
      write("price.txt", "20\\n"),
      write("name.txt", "store\\n"),
      { say: "Raised." },
    ]);
    daemon.teach("Too much", [write("price.txt", "15\\n"), { say: "Lowered." }]);
    daemon.teach("has moved on", [write("price.txt", "15 EUR\\n"), { say: "Resolved." }]);
    await page.setViewportSize(viewport);
    await open("new");
    await expect(page.getByRole("radio", { name: /^Auto/ })).toBeChecked();
    await page.getByLabel("Prompt").fill("raise the price");
    await button(page, "Start task").click();

    const script = (name) => page.locator(".script", { hasText: name });
    await expect(script("Setup running").locator("pre")).toHaveText("installing");
    daemon.write("bin/ready", "");
    await expect(script("Check running").locator("pre")).toHaveText("testing");
    daemon.write("bin/go", "");
    await script("Check passed").click();
    await expect(script("Check passed").locator("pre")).toHaveText("testing all passed");
    await expect(page.locator(".blocks > *")).toHaveText([
      /^raise the price/,
      /^Setup passed/,
      "Raised.",
      /^Turn 1/,
      /^Check passed/,
    ]);
    const [{ task_id, sandboxed }] = await daemon.tasks();
    expect(sandboxed).toBe(true);

    await page.getByRole("button", { name: /^Review 2 files and merge/ }).click();
    await line(page, "+20").click();
    await page.getByLabel("price.txt, line 1").fill("Too much");
    await line(page, "-shop").click();
    await page.getByLabel("name.txt, removed line 1").fill("Why?");
    await page.reload();
    await expect(page.locator(".patch textarea")).toHaveCount(2);
    await button(page, "Send 2 comments to claude").click();
    await expect(conversation(page)).toContainText("Lowered.");
    await expect(page.locator(".message").last()).toContainText(
      "name.txt, removed line 1: > shop Why? price.txt, line 1: > 20 Too much",
    );

    await page.getByRole("button", { name: /^Review 2 files/ }).click();
    daemon.commit({ "price.txt": "10 EUR\n" });
    await expect(line(page, "+15")).toBeVisible();
    await expect(page.locator(".comment")).toHaveCount(0);
    await button(page, "Merge").click();
    await expect(landing(page).getByRole("alert")).toContainText(
      /both changed.*Nothing was merged.*price.txt/,
    );
    await button(page, "Let claude resolve it").click();
    await expect(conversation(page)).toContainText("Resolved.");
    await page.getByRole("button", { name: /^Review 2 files/ }).click();
    await button(page, "Merge").click();
    await expect(landing(page)).toContainText("The work is now in main.");
    await expect(page.locator(".facts")).toContainText("Merged into main");
    expect(daemon.read("storefront/price.txt")).toBe("15 EUR\n");
    const answers = (await daemon.events(task_id, "turn_end")).map((end) => end.final);
    expect(answers).toEqual(["Raised.", "Lowered.", "Resolved."]);
  });
}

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

  expect(await downloaded(page, "Patch")).toContain("\n--- two\n+2\n");
  await page.getByRole("button", { name: /^Details/ }).click();
  expect(await downloaded(page, "prompt.txt")).toBe(script);
});

test("the patch hides nothing, and what was folded stays so", async ({ page, daemon, open }) => {
  daemon.commit({ "ends.txt": "same\r\n", link: "was a file\n", "text.txt": "" });
  const script = `head -c 3500000 /dev/urandom > image.png; echo same > ends.txt; ln -sf text.txt link
    printf '++ more\\nadmin\u202e\\n' > text.txt`;
  await open(`tasks/${await daemon.settled(daemon.shell(script, { worktree: true }))}?tab=changes`);
  await expect(page.getByText("4 files changed")).toBeVisible();
  await expect(page.locator(".file summary code")).toHaveText([
    "ends.txt",
    "image.png",
    "link",
    "text.txt",
  ]);
  await expect(page.locator("[data-change=removed]")).toHaveText(["-sameCR", "-was a file"]);
  await expect(page.locator("[data-change=added]")).toHaveText([
    "+same",
    "+text.txt",
    "+++ more",
    "+adminU+202E",
  ]);

  await page.getByText("ends.txt", { exact: true }).click();
  for (const again of [() => button(page, "Refresh").click(), () => page.reload()]) {
    await Promise.all([page.waitForResponse(/diff\?path=text/), again()]);
    await expect(page.locator(".file[open] summary code")).toHaveText(["link", "text.txt"]);
  }
});

test("a comment whose line has changed is kept, and comments are sent once", async ({
  page,
  daemon,
  open,
  provoked,
}) => {
  provoked.push(/net::ERR_FAILED/);
  daemon.commit({ a: "" });
  const id = await daemon.settled(
    daemon.scripted("begin", [write("a", "one\\ntwo\\n"), { say: "Done." }], { worktree: true }),
  );
  await open(`tasks/${id}?tab=changes`);
  await button(page, "Comment on line 1").focus();
  for (const key of ["ArrowDown", "Enter"]) await page.keyboard.press(key);
  await page.keyboard.type("not this");
  daemon.teach("shorten", [write("a", "one\\n"), { say: "Done." }]);
  await daemon.call("POST", `/v1/tasks/${id}/send`, { message: "shorten" });
  await expect(page.locator(".loose .quote")).toHaveText("a, line 2+two");
  await expect(page.getByLabel("a, line 2")).toHaveValue("not this");

  await intercept(page, "**/send", (route) => route.abort());
  await button(page, "Send 1 comment to claude").click();
  await expect(page.locator(".review")).toContainText("No reply came");
  await button(page, "Send 1 comment to claude").click();
  await expect(conversation(page)).toBeVisible();
  expect((await daemon.status(id, "?wait=60s")).turn).toBe(3);
});

test("a refused merge says why, a failed check goes to the agent, and a branch is pushed", async ({
  page,
  daemon,
  open,
  provoked,
}) => {
  provoked.push(/status of 409/);
  daemon.commit({ a: "1" });
  daemon.git("init", "-q", "--bare", daemon.path("remote.git"));
  daemon.git("remote", "add", "origin", daemon.path("remote.git"));
  const options = { worktree: true, check: "! cat broken" };
  const id = await daemon.settled(
    daemon.scripted("change a", [write("a", "2"), { say: "Done." }], options),
  );
  await open(`tasks/${id}?tab=changes`);
  await button(page, "Push").click();
  await expect(landing(page)).toContainText(/Pushed subagentd.* to origin/);
  await page.reload();
  await expect(landing(page)).toContainText(/Pushed subagentd.* to origin/);
  expect(daemon.git("ls-remote", "origin")).toContain(id.slice(0, 8));

  daemon.write("storefront/a", "unsaved");
  await button(page, "Merge").click();
  await expect(landing(page).getByRole("alert")).toContainText(
    "files of yours that are not committed",
  );
  daemon.commit({ a: "1", broken: "3 tests fail" });
  await button(page, "Merge").click();
  await expect(landing(page).locator("pre")).toHaveText("3 tests fail");
  await button(page, "Send this to claude").click();
  await expect(page.locator(".message").last()).toContainText("3 tests fail");
  await expect(status(page)).toHaveText("Done");

  daemon.git("branch", "release", "HEAD~");
  await page.getByRole("button", { name: /^Changes/ }).click();
  await page.getByText("Options").click();
  await page.getByLabel("Branch to merge into").fill("release");
  await page.getByLabel("Commit message").fill("Make it two");
  await page.getByLabel("Squash").check();
  await page.reload();
  await expect(page.getByLabel("Squash")).toBeVisible();
  await line(page, "+2").click();
  await page.getByLabel("a, line 1").fill("Is it?");
  const questions = [];
  page.on("dialog", (dialog) => questions.push(dialog.message()));
  await button(page, "Merge").click();
  await expect(landing(page)).toContainText("The work is now in release.");
  expect(daemon.git("log", "-1", "--format=%s", "release")).toBe("Make it two");
  expect(questions).toEqual(["Merge without sending your 1 comment?"]);
});

test("a failed check's output opens at its end @firefox", async ({ page, daemon, open }) => {
  daemon.commit({ a: "" });
  const options = { worktree: true, check: "printf '%s\\n' {1..100} FAILED; false" };
  await open(`tasks/${await daemon.settled(daemon.shell("echo > b", options))}`);
  const output = page.locator(".script pre");
  await expect(output).toContainText("FAILED");
  const hidden = await output.evaluate((box) => {
    const [range, frame] = [document.createRange(), box.getBoundingClientRect()];
    range.selectNodeContents(box);
    const text = range.getBoundingClientRect();
    return { above: text.top < frame.top, below: text.bottom > frame.bottom };
  });
  expect(hidden).toEqual({ above: true, below: false });
});
