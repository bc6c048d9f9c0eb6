// A NATS server for one test. tests/cluster/install puts the program in place.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

const PROGRAM = `${import.meta.dirname}/../../.tools/nats/bin/nats-server`;

export async function startNats(directory) {
  const options = ["--jetstream", "--store_dir", directory, "--addr", "127.0.0.1", "--port", "-1"];
  const child = spawn(PROGRAM, options, { env: {}, stdio: ["ignore", "ignore", "pipe"] });
  await once(child, "spawn");
  const exited = once(child, "exit");
  for await (const line of createInterface({ input: child.stderr })) {
    const address = /client connections on (\S+)/.exec(line)?.[1];
    if (address) return { url: `nats://${address}`, end: () => (child.kill(), exited) };
  }
  throw new Error("nats-server ended before it listened");
}
