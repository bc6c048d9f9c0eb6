// Starts a daemon and runs scenarios of the suite against it: harness.mjs BINARY SCENARIO...

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

const [binary, ...scenarios] = process.argv.slice(2);
const suite = join(import.meta.dirname, "node_modules/.bin/conformance");
const home = mkdtempSync(join(tmpdir(), "subagentd-mcp-"));
const token = randomUUID();
// The PATH has no programs, so that no coding CLI of this machine is found.
const env = { HOME: home, PATH: home };

/** The URL in the daemon's greeting. */
async function urlOf(daemon) {
  for await (const line of createInterface(daemon.stdout)) {
    const url = line.match(/http:\/\/[\d.]+:\d+/);
    if (url) return url[0];
  }
  throw new Error("the daemon did not start");
}

/** The suite cannot send a token. This adds one, and passes on all else, `Host` and `Origin` too. */
async function startProxy(target) {
  const proxy = createServer((incoming, outgoing) => {
    const headers = { ...incoming.headers, authorization: `Bearer ${token}` };
    const forwarded = request(target + incoming.url, { method: incoming.method, headers }, (reply) =>
      reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers)),
    );
    incoming.pipe(forwarded.on("error", () => outgoing.destroy()));
  });
  await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${proxy.address().port}`;
}

async function passes(scenario, url) {
  const args = [suite, "server", "--url", url, "--scenario", scenario];
  const run = spawn(process.execPath, args, { env, cwd: home, stdio: "inherit", timeout: 90_000 });
  const [code] = await once(run, "exit");
  return code === 0;
}

const daemon = spawn(binary, ["serve", "--listen", "127.0.0.1:0"], {
  env: { ...env, SUBAGENTD_TOKEN: token },
  cwd: home,
  stdio: ["ignore", "pipe", "inherit"],
  timeout: 600_000,
});
const exited = once(daemon, "exit");
try {
  const url = `${await startProxy(await urlOf(daemon))}/mcp`;
  const failed = [];
  for (const scenario of scenarios) {
    if (!(await passes(scenario, url))) failed.push(scenario);
  }
  for (const scenario of failed) console.log(`failed: ${scenario}`);
  console.log(`${scenarios.length - failed.length} passed, ${failed.length} failed`);
  process.exitCode = failed.length ? 1 : 0;
} finally {
  daemon.kill();
  await exited;
  rmSync(home, { recursive: true });
}
