// Messages and requests: what goes where, once.
import { once } from "node:events";
import { createServer } from "node:http";
import {
  ask,
  bash,
  button,
  conversation,
  expect,
  intercept,
  PHONE,
  send,
  status,
  test,
} from "./fixtures.js";

const composer = (page) => page.getByLabel("Message", { exact: true });
const blocks = (page) => page.locator(".blocks > *");
const answer = (daemon, id, request, body) =>
  daemon.call("POST", `/v1/tasks/${id}/requests/${request}`, body);

test("text that streams past a message is shown once and whole @firefox", async ({
  page,
  daemon,
  open,
}) => {
  const steps = [
    { say: "Try:\n\n```\n# one\n" },
    { listen: true },
    { gate: "go" },
    { say: "# two\n```\nDone." },
  ];
  await open(`tasks/${await daemon.scripted("explain", steps)}`);
  await expect(page.locator(".markdown pre")).toHaveText("# one");
  await send(page, "briefly");
  await expect(page.locator(".message[data-state=delivered]")).toHaveCount(2);
  await send(page, "later", "Queue");
  await expect(blocks(page).last()).toHaveText("laterNot delivered yet");
  daemon.write("storefront/go", "");
  const whole = [
    "explain",
    "Try: # one # two Done.",
    "briefly",
    /^Turn 1 done/,
    "later",
    "Heard: later",
    /^Turn 2 done/,
  ];
  await expect(blocks(page)).toHaveText(whole);
  await page.reload();
  await expect(blocks(page)).toHaveText(whole);
  await expect(page.locator(".markdown pre")).toHaveText("# one # two");
});

test("a message whose reply is lost is sent once", async ({ page, daemon, open, provoked }) => {
  provoked.push(/net::ERR_FAILED/);
  const id = await daemon.settled(daemon.shell("true"));
  await open(`tasks/${id}`);
  await intercept(page, "**/send", (route) => route.abort());
  await send(page, "echo x >> ran");
  await expect(page.locator(".dock [role=alert]")).toContainText("No reply came");
  await page.getByRole("link", { name: "Timeline" }).click();
  await page.reload();
  await page.goBack();
  await button(page, "Send").click();
  await expect(composer(page)).toHaveValue("");
  await daemon.settled(id);
  expect(daemon.read("storefront/ran")).toBe("x\n");
});

test("a failure that comes after one has left the page is still told", async ({
  page,
  daemon,
  open,
  provoked,
}) => {
  provoked.push(/net::ERR_FAILED/);
  await open(`tasks/${await daemon.settled(daemon.shell("true"))}`);
  await intercept(page, "**/send", async (route) => {
    await page.getByRole("link", { name: "Timeline" }).click();
    await expect(composer(page)).toBeHidden();
    await route.abort();
  });
  await send(page, "echo late");
  await expect(page.locator(".notices")).toContainText("An earlier action failed. No reply came");
});

for (const [kind, step] of Object.entries({
  approval: bash("make"),
  question: ask("Which?", []),
})) {
  test(`a steer that is being typed does not answer a new ${kind}`, async ({
    page,
    daemon,
    open,
  }) => {
    const id = await daemon.scripted("work", [{ gate: "go" }, step]);
    await open(`tasks/${id}`);
    await composer(page).fill("use tabs");
    daemon.write("storefront/go", "");
    await expect(page.locator(".request")).toBeVisible();
    await page.keyboard.press("Control+Enter");
    await expect(page.locator(".message").last()).toContainText("use tabs");
    expect(await daemon.events(id, "answer")).toEqual([]);
  });
}

test("questions are answered from the composer, by a message, and with several options", async ({
  page,
  daemon,
  open,
  provoked,
}) => {
  provoked.push(/net::ERR_FAILED/);
  const steps = [
    ask("Name?", []),
    ask("Size?", []),
    ask("Colours?", ["Red", "Green", "Blue"], { multiSelect: true }),
    { say: "Noted." },
  ];
  const id = await daemon.scripted("ask me", steps);
  await open(`tasks/${id}`);
  await expect(page.locator(".request")).toContainText("Name?");
  await intercept(page, "**/requests/1", (route) => route.abort());
  await send(page, "limiter", "Send answer");
  await expect(page.locator(".request")).toContainText("Size?");
  await expect(page.locator(".dock")).toContainText("No reply came");
  await button(page, "Send answer").click();
  await expect(composer(page)).toHaveValue("");
  await daemon.call("POST", `/v1/tasks/${id}/send`, { message: "large" });
  await page.getByLabel("Red").check();
  await page.reload();
  await page.getByLabel("Blue").check();
  await button(page.locator(".request"), "Answer").click();
  await expect(page.locator(".settled .gist")).toHaveText(["limiter", "large", "Red, Blue"]);
  await expect(page.locator(".message")).toHaveText(["ask me"]);
});

test("a second press does not answer the next request, and Stop is named as the cause", async ({
  page,
  daemon,
  open,
}) => {
  const id = await daemon.scripted("build", [bash("make one"), bash("make two")]);
  await open(`tasks/${id}`);
  await expect(button(page, "Deny")).toBeEnabled();
  await page.locator(".requests").evaluate(
    (cards) =>
      new Promise((resolve) => {
        const deny = () => cards.querySelector("button.danger").click();
        const observer = new MutationObserver(() => {
          if (!cards.textContent.includes("make two")) return;
          observer.disconnect();
          resolve(deny());
        });
        observer.observe(cards, { childList: true, subtree: true });
        deny();
      }),
  );
  await expect(button(page, "Deny")).toBeEnabled();
  await button(page, "Stop").click();
  await expect(page.locator(".settled .verdict")).toHaveText(["Denied by main", "Ended by Stop"]);
});

test("when someone else answers first, the page says who, and keeps the text and the focus", async ({
  page,
  daemon,
  open,
  provoked,
}) => {
  provoked.push(/status of 409/);
  const id = await daemon.scripted("build", [bash("make one"), bash("make two"), { hang: true }]);
  await open(`tasks/${id}`);
  await page.route("**/requests/1", async (route) => {
    await answer(daemon, id, 1, { decision: "allow", actor: "the night shift" });
    await expect(page.locator(".request")).toContainText("make two");
    await route.continue();
  });
  await page.getByLabel("Reason or note").fill("too slow");
  await button(page, "Deny").click();
  await expect(page.locator(".notices")).toContainText(
    "too late. Allowed by the night shift: make one",
  );
  await expect(composer(page)).toHaveValue("too slow");
  await composer(page).clear();

  await page.getByLabel("Reason or note").fill("not ");
  await answer(daemon, id, 2, { decision: "allow" });
  await expect(page.locator(".request")).toBeHidden();
  await page.keyboard.type("now");
  await expect(composer(page)).toHaveValue("not now");
});

test("the note of an Allow that comes too late is not sent", async ({
  page,
  daemon,
  open,
  provoked,
}) => {
  provoked.push(/status of 409/);
  const id = await daemon.scripted("clean", [bash("make clean"), { hang: true }], { cwd: null });
  await open(`tasks/${id}`);
  await expect(button(page, "for this task")).toBeVisible();
  await expect(button(page, "for this project")).toBeHidden();
  await page.route("**/requests/1", async (route) => {
    await answer(daemon, id, 1, { decision: "deny" });
    await expect(page.locator(".request")).toBeHidden();
    await route.continue();
  });
  await page.getByLabel("Reason or note").fill("yes, delete it");
  await button(page, "Allow").click();
  await expect(page.locator(".notices")).toContainText("too late");
  await expect(composer(page)).toHaveValue("yes, delete it");
  expect(new Set((await daemon.events(id, "message")).map((it) => it.text)).size).toBe(1);
});

test("an approval shows its directory and its end on a phone, and a note with Allow arrives", async ({
  page,
  daemon,
  open,
}) => {
  const command = `make ${"target ".repeat(200)}&& git push --force`;
  await page.setViewportSize(PHONE);
  await open(`tasks/${await daemon.scripted("ship", [bash(command), { say: "Shipped." }])}`);
  await expect(button(page, "More below")).toBeInViewport();
  await expect(button(page, "Allow")).not.toBeInViewport();
  await button(page, "More below").click();
  await expect(page.getByText(`In ${daemon.project}`)).toBeInViewport();
  await expect(button(page, "More below")).toBeHidden();
  await page.getByLabel("Reason or note").fill("only this once");
  await button(page, "Allow").click();
  await expect(conversation(page)).toContainText("Heard: only this once");
  await expect(composer(page)).toHaveValue("");
});

test("a prefix is allowed for the task or the project", async ({ page, daemon, open }) => {
  daemon.addProject({ worktree: false });
  await page.setViewportSize(PHONE);
  const steps = [
    bash("npm test a"),
    bash("npm run b"),
    bash("make c"),
    bash("make d"),
    { say: "Built." },
  ];
  await open(`tasks/${await daemon.scripted("build", steps)}`);
  await expect(page.getByLabel("Prefix to allow")).toHaveValue("npm test");
  await page.getByLabel("Prefix to allow").fill("npm");
  await button(page, "for this task").click();
  await expect(page.locator(".request")).toContainText("make c");
  await page.getByLabel("Prefix to allow").fill("make");
  await button(page, "for this project").click();
  await expect(status(page)).toHaveText("Done");
  await expect(page.locator(".settled summary")).toHaveText([
    "Allowed for the task by mainnpm",
    "Allowed for the project by mainmake",
  ]);
  expect((await daemon.call("GET", "/v1/projects")).projects[0].allow).toEqual(["make"]);
});

test("a host is allowed for the task or the project", async ({ page, daemon, open }) => {
  // Stands in for the network: the sandbox's proxy hands its connections to this one.
  const upstream = createServer().on("connect", (_, socket) =>
    socket.on("error", () => {}).end("HTTP/1.1 200 OK\r\n\r\n"),
  );
  await once(upstream.unref().listen(0, "127.0.0.1"), "listening");
  await daemon.end("SIGTERM");
  Object.assign(daemon.env, {
    HTTPS_PROXY: `http://127.0.0.1:${upstream.address().port}`,
    NO_PROXY: "127.0.0.1",
  });
  await daemon.launch();
  daemon.addProject({ worktree: false, mode: "auto" });
  const steps = ["a.one.test", "b.one.test", "two.test"].map((host) => ({
    connect: `${host}:443`,
  }));
  await page.setViewportSize(PHONE);
  await open(`tasks/${await daemon.scripted("install", steps)}`);
  await expect(page.locator(".request")).toContainText("wants to connect to a host");
  await page.getByLabel("Host to allow").fill("*.one.test");
  await button(page, "for this task").click();
  await expect(page.getByLabel("Host to allow")).toHaveValue(/^two.test/);
  await button(page, "for this project").click();
  await expect(page.locator(".markdown")).toHaveText([
    "a.one.test:443 gave 200. b.one.test:443 gave 200. two.test:443 gave 200.",
  ]);
  expect((await daemon.call("GET", "/v1/projects")).projects[0].hosts).toEqual([
    expect.stringMatching(/^two.test/),
  ]);
  upstream.close();
});
