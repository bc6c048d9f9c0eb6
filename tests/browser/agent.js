// A scripted agent that speaks Claude Code's protocol. It follows the newest script in `scripts`,
// beside it, whose words are in the prompt and whose agent is $ROLE. Any other prompt is echoed.
import { execSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { dirname } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

if (process.argv.includes("--version")) {
  console.log("9.0.0");
  process.exit();
}

const emit = (line) => console.log(JSON.stringify(line));
const awaited = new Map();
const inbox = [];
let interrupt;

const ask = (request) =>
  new Promise((resolve) => {
    const request_id = randomUUID();
    awaited.set(request_id, resolve);
    emit({ type: "control_request", request_id, request });
  });

const until = async (holds) => {
  while (!holds()) await sleep(10);
};

async function receive() {
  await until(() => inbox.length);
  const { uuid, message } = inbox.shift();
  emit({ type: "command_lifecycle", command_uuid: uuid, state: "started" });
  return message.content.at(-1).text;
}

// What a step returns goes into the turn's result, and ends the turn.
const steps = {
  gate: ({ gate }) => until(() => existsSync(gate)),
  // Takes a message in mid-turn.
  listen: async () => void (await receive()),
  run: ({ run }) => void execSync(run),
  refuse: ({ refuse }) => ({
    is_error: true,
    api_error_status: refuse,
    result: `API Error: ${refuse}`,
  }),
  async connect({ connect: path }) {
    const { hostname, port } = new URL(process.env.HTTPS_PROXY);
    const [reply, socket] = await once(
      request({ hostname, port, method: "CONNECT", path }).end(),
      "connect",
    );
    socket.destroy();
    steps.say({ say: `${path} gave ${reply.statusCode}. ` });
  },
  say: ({ say }) => emit({ type: "stream_event", event: { delta: { text: say } } }),
  think: ({ think }) => emit({ type: "stream_event", event: { delta: { thinking: think } } }),
  hang: () => new Promise((resolve) => (interrupt = resolve)),
  async tool({ tool: name, input, output = "", failed = false, hangs = false }) {
    const id = randomUUID();
    emit({ type: "assistant", message: { content: [{ type: "tool_use", id, name, input }] } });
    const reply = await ask({ subtype: "can_use_tool", tool_use_id: id, tool_name: name, input });
    const allowed = reply.behavior === "allow";
    if (hangs) return steps.hang();
    if (allowed && name === "Write") {
      mkdirSync(dirname(input.file_path), { recursive: true });
      writeFileSync(input.file_path, input.content);
    }
    const answers = Object.values(reply.updatedInput?.answers ?? {});
    const result = {
      tool_use_id: id,
      content: output || `${answers}`,
      is_error: failed || !allowed,
    };
    emit({ type: "user", message: { content: [result] } });
  },
};

async function turn(prompt) {
  const scripts = readFileSync(`${import.meta.dirname}/scripts`, "utf8")
    .split("\n")
    .filter(Boolean);
  const fits = ({ words, agent }) => prompt.includes(words) && agent === process.env.ROLE;
  const script = scripts.map((line) => JSON.parse(line)).findLast(fits)?.steps ?? [
    { say: `Heard: ${prompt}` },
  ];
  emit({ type: "system", subtype: "init", session_id: "scripted" });
  let ending;
  for (const step of script) ending ??= await steps[Object.keys(step)[0]](step);
  const size = JSON.stringify(script).length;
  const usage = { inputTokens: size * 40, outputTokens: size, costUSD: size / 8000 };
  emit({
    type: "result",
    subtype: "success",
    total_cost_usd: 0,
    model_usage_since_last_result: { usage },
    ...ending,
  });
}

(async () => {
  for (;;) await turn(await receive());
})();

for await (const text of createInterface({ input: process.stdin })) {
  const line = JSON.parse(text);
  if (line.type === "user") inbox.push(line);
  if (line.type === "control_response")
    awaited.get(line.response.request_id)(line.response.response);
  if (line.type === "control_request") {
    emit({
      type: "control_response",
      response: { subtype: "success", request_id: line.request_id },
    });
    if (line.request.subtype === "interrupt") interrupt?.({ terminal_reason: "aborted_streaming" });
    if (line.request.subtype === "end_session") process.exit();
  }
}
process.exit();
