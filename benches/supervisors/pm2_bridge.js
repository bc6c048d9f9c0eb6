// Calls pm2's API for each line of `[method, argument]`, and prints `{result}` or `{error}`.
"use strict";

const { createInterface } = require("node:readline");
const { promisify } = require("node:util");
const pm2 = require(process.argv[2]);

/** @type {(method: string, ...rest: unknown[]) => Promise<any>} */
const call = (method, ...rest) => promisify(pm2[method]).apply(pm2, rest);

/** @type {(reply: {result?: unknown, error?: string}) => void} */
const print = (reply) => void process.stdout.write(`${JSON.stringify(reply)}\n`);

/** @type {Record<string, (argument: any) => Promise<unknown>>} */
const methods = {
  connect: async () => void (await call("connect")),
  start: async (options) => void (await call("start", options)),
  stop: async (name) => void (await call("stop", name)),
  status: async (name) => (await call("describe", name))[0]?.pm2_env.status,
  follow: async (name) => {
    const bus = await call("launchBus");
    bus.on("log:out", (/** @type {{process: {name: string}, data: string}} */ line) => {
      if (line.process.name === name) print({ result: line.data });
    });
  },
};

createInterface({ input: process.stdin }).on("line", (line) => {
  const [method, argument] = JSON.parse(line);
  methods[method](argument).then(
    (result) => print({ result }),
    (error) => print({ error: String(error?.message ?? error) }),
  );
});
print({});
