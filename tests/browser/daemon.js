// The real daemon, on a temporary machine: a cleared environment, its own HOME, and a PATH that
// holds no coding CLI.
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { chromium } from "@playwright/test";
import { CHROMIUM } from "./playwright.config.js";

const HERE = import.meta.dirname;
const BINARY = resolve(HERE, "../..", process.env.CARGO_TARGET_DIR ?? "target", "debug/subagentd");
const TOOLS = [
  "bash",
  "bwrap",
  "cat",
  "cp",
  "git",
  "grep",
  "head",
  "ln",
  "mv",
  "rm",
  "seq",
  "sleep",
];
const BUILT_IN = "claude codex qwen opencode gemini vibe copilot goose kilo".split(" ");

const TERMINAL = '[agents.terminal]\nprotocol = "pty"\ncommand = ["bash", "--norc"]\n';

export class Daemon {
  root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "subagentd-browser-")));
  project = this.path("storefront");
  env = {
    HOME: this.path("user"),
    PATH: this.path("bin"),
    SUBAGENTD_HOME: this.path("home"),
    SUBAGENTD_CONFIG: this.path("config.toml"),
  };

  // The agents named in `scripted` run agent.js. The other built-in ones are never found.
  constructor(scripted = ["claude"]) {
    for (const name of ["user", "bin", "storefront"]) fs.mkdirSync(this.path(name));
    for (const tool of TOOLS) fs.symlinkSync(`/usr/bin/${tool}`, this.path(`bin/${tool}`));
    // On PATH, so that a sandbox has them too.
    fs.copyFileSync(`${HERE}/agent.js`, this.path("bin/agent.mjs"));
    this.write("bin/scripts", "");
    this.write(
      "bin/scripted",
      `#!/bin/sh\nexec '${process.execPath}' '${this.path("bin/agent.mjs")}' "$@"\n`,
      0o755,
    );
    const profile = (name) =>
      scripted.includes(name)
        ? `[agents.${name}]\nprotocol = "claude"\ncommand = ["scripted"]\nreports_cost = true\nenv = { ANTHROPIC_API_KEY = "dummy", ROLE = "${name}" }\n`
        : `[agents.${name}]\ncommand = ["absent-${name}"]\n`;
    // Some builds of Node keep their libraries beside it.
    const node = [process.execPath, join(process.execPath, "../../lib")];
    const sandbox = `[sandbox]\nread = ${JSON.stringify(node)}\n`;
    this.write("config.toml", BUILT_IN.map(profile).join("") + TERMINAL + sandbox);
  }

  configure(toml) {
    fs.appendFileSync(this.path("config.toml"), toml);
  }

  // Makes the repository the project `storefront`, with worktrees and these settings.
  addProject(settings = {}) {
    const lines = Object.entries({ path: this.project, worktree: true, ...settings });
    this.configure(
      `[projects.storefront]\n${lines.map(([key, value]) => `${key} = ${JSON.stringify(value)}\n`).join("")}`,
    );
  }

  read(name) {
    return fs.readFileSync(this.path(name), "utf8");
  }

  path(name) {
    return join(this.root, name);
  }

  write(name, content, mode) {
    fs.mkdirSync(dirname(this.path(name)), { recursive: true });
    fs.writeFileSync(this.path(name), content, { mode });
  }

  // Starts it, or starts it again on the same port.
  async launch() {
    const listen = this.url ? new URL(this.url).host : "127.0.0.1:0";
    const stdio = ["ignore", "pipe", fs.openSync(this.path("daemon.log"), "a")];
    this.child = spawn(BINARY, ["serve", "--listen", listen], {
      env: this.env,
      cwd: this.root,
      stdio,
    });
    this.exited = once(this.child, "exit");
    const greeted = await Promise.race([
      once(this.child.stdout, "data"),
      this.exited.then(() => false),
    ]);
    if (!greeted) throw new Error(this.read("daemon.log"));
    this.url = this.read("home/url").trim();
    this.token = this.cli("token");
  }

  async end(signal) {
    this.child.kill(signal);
    await this.exited;
  }

  // SIGTERM ends every task, but only a daemon that runs can get it.
  async remove() {
    if (this.child.signalCode || this.child.exitCode !== null) await this.launch();
    await this.end("SIGTERM");
    fs.rmSync(this.root, { recursive: true });
  }

  cli(...words) {
    return execFileSync(BINARY, words, { env: this.env, encoding: "utf8" }).trim();
  }

  async call(method, path, body) {
    const headers = { authorization: `Bearer ${this.token}` };
    const reply = await fetch(this.url + path, { method, headers, body: JSON.stringify(body) });
    if (!reply.ok) throw new Error(await reply.text());
    return reply.status === 204 ? null : reply.json();
  }

  status(id, query = "") {
    return this.call("GET", `/v1/tasks/${id}${query}`);
  }

  // Returns the task's id.
  async shell(prompt, options = {}) {
    const body = { agent: "shell", prompt, cwd: this.project, ...options };
    return (await this.call("POST", "/v1/tasks", body)).task_id;
  }

  async tasks() {
    return (await this.call("GET", "/v1/tasks")).tasks;
  }

  async events(id, type) {
    const { events } = await this.call("GET", `/v1/tasks/${id}/events?limit=1000`);
    return events.filter((event) => event.type === type);
  }

  // Tells an agent what to do with a prompt that has these words.
  teach(words, steps, agent = "claude") {
    fs.appendFileSync(this.path("bin/scripts"), `${JSON.stringify({ words, steps, agent })}\n`);
  }

  scripted(prompt, steps, options = {}) {
    this.teach(prompt, steps, options.agent);
    return this.shell(prompt, { agent: "claude", ...options });
  }

  // Waits until the task needs the caller, and returns its id.
  async settled(started) {
    return (await this.status(await started, "?wait=60s")).task_id;
  }

  git(...words) {
    const author = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
    return execFileSync("git", [...author, ...words], {
      env: this.env,
      cwd: this.project,
      encoding: "utf8",
    }).trim();
  }

  // Commits these files to the branch `main` of the project, which becomes a repository.
  commit(files) {
    for (const [name, content] of Object.entries(files)) this.write(`storefront/${name}`, content);
    this.git("-c", "init.defaultBranch=main", "init", "-q");
    this.git("add", ".");
    this.git("commit", "-qm", "Add files");
  }

  // Adds turns of that day to the ledger: each has an agent, a project and a cost.
  charge(day, turns) {
    const line = ([agent, project, cost]) =>
      [
        `${day}T12:00:00.000000Z`,
        randomUUID(),
        9,
        1,
        agent,
        "",
        "main",
        project,
        Math.round(1000 + cost * 300_000),
        Math.round(cost * 9000),
        cost,
        0,
      ].join("\t");
    this.write(`home/ledger/${day}.tsv`, turns.map((turn) => `${line(turn)}\n`).join(""));
  }

  // Restarts with copies of a finished task's record, each changed by one of `changes`. A change
  // that has the task's own id replaces it.
  async multiply(id, changes) {
    await this.end("SIGUSR2");
    const record = JSON.parse(this.read(`home/tasks/${id}/session.json`));
    for (const change of changes) {
      const { task_id = randomUUID() } = change;
      this.write(
        `home/tasks/${task_id}/session.json`,
        JSON.stringify({ ...record, task_id, ...change }),
      );
    }
    await this.launch();
  }
}

// For the scripts that are not tests: runs `work` with a daemon and a page, and ends both.
export async function withPage(scripted, screen, work) {
  const daemon = new Daemon(scripted);
  await daemon.launch();
  let browser;
  try {
    browser = await chromium.launch(CHROMIUM);
    await work(daemon, await browser.newPage(screen));
  } finally {
    await browser?.close();
    await daemon.remove();
  }
}
