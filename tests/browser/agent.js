// A scripted agent that speaks Claude Code's protocol. A prompt names its script, a JSON list of
// steps in `$HOME/scripts/<the prompt, URL-encoded>`. Any other is echoed.
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { createInterface } from "node:readline";

if (process.argv.includes("--version")) {
  console.log("1.0.0");
  process.exit();
}

const emit = (line) => console.log(JSON.stringify(line));
const awaited = new Map();
let interrupt;

const ask = (request) =>
  new Promise((resolve) => {
    const request_id = randomUUID();
    awaited.set(request_id, resolve);
    emit({ type: "control_request", request_id, request });
  });

const steps = {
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

async function turn({ uuid, message }) {
  const prompt = message.content.at(-1).text;
  const file = `${process.env.HOME}/scripts/${encodeURIComponent(prompt)}`;
  const script = existsSync(file)
    ? JSON.parse(readFileSync(file, "utf8"))
    : [{ say: `Heard: ${prompt}` }];
  emit({ type: "command_lifecycle", command_uuid: uuid, state: "started" });
  emit({ type: "system", subtype: "init", session_id: "scripted" });
  let terminal_reason;
  for (const step of script) terminal_reason ??= await steps[Object.keys(step)[0]](step);
  const size = JSON.stringify(script).length;
  const usage = { inputTokens: size * 40, outputTokens: size, costUSD: size / 8000 };
  emit({
    type: "result",
    subtype: "success",
    terminal_reason,
    model_usage_since_last_result: { usage },
  });
}

let turns = Promise.resolve();
for await (const text of createInterface({ input: process.stdin })) {
  const line = JSON.parse(text);
  if (line.type === "user") turns = turns.then(() => turn(line));
  if (line.type === "control_response")
    awaited.get(line.response.request_id)(line.response.response);
  if (line.type === "control_request") {
    emit({
      type: "control_response",
      response: { subtype: "success", request_id: line.request_id },
    });
    if (line.request.subtype === "interrupt") interrupt?.("aborted_streaming");
    if (line.request.subtype === "end_session") process.exit();
  }
}
