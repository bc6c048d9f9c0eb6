// The page's pure functions. These need neither a browser nor a daemon.
import { expect, test } from "@playwright/test";
import { conversationOf } from "../../src/web/assets/js/model/conversation.js";
import { layOut } from "../../src/web/assets/js/model/lanes.js";
import { isWider, MODE_ORDER, settleMode } from "../../src/web/assets/js/model/modes.js";
import { fileLines, parsePatch } from "../../src/web/assets/js/model/patch.js";
import { runsOf } from "../../src/web/assets/js/model/runs.js";

const text = (text) => ({ type: "text", text });
const notice = (text) => ({ type: "notice", text });
const status = (status, error = null) => ({ type: "status", status, error });
const message = (state) => (text) => ({ type: "message", message_id: text, state, text });
const [accepted, delivered, dropped] = ["accepted", "delivered", "dropped"].map(message);
const end = (final, more) => ({
  type: "turn_end",
  outcome: "success",
  final,
  error: null,
  ...more,
});
const call = { type: "tool_call", call_id: "c" };
const request = { type: "request", request_id: 1 };
const answer = (more) => ({ type: "answer", request_id: 1, answer: null, note: null, ...more });
const check = (state, output = "") => ({ type: "check", state, output });
const error = { message: "limited" };
const failed = end("", { outcome: "error", error });
const BEGIN = [accepted("go"), status("running"), delivered("go")];

function told(events, { plain = false, from = 1 } = {}) {
  const blocks = conversationOf(
    events.map((event, index) => ({ seq: from + index, ...event })),
    plain,
  );
  return blocks.map((block) => {
    if (block.kind === "message") return `> ${block.event.text}`;
    if (block.kind === "script") return `${block.command} ${block.state} ${block.output}`;
    return block.kind === "text" ? block.text : `[${[block.kind, block.endedBy].join(" ").trim()}]`;
  });
}

const STORIES = {
  "the answer is not repeated": [
    [text("a"), text("b"), end("ab")],
    ["ab", "[turn_end]"],
  ],
  "nor is one from before a last tool call": [
    [text("a"), call, end("a")],
    ["a", "[call]", "[turn_end]"],
  ],
  "an answer that was not streamed is added": [
    [text("a"), call, end("b")],
    ["a", "[call]", "b", "[turn_end]"],
  ],
  "a queued message stays last": [
    [text("a"), accepted("q"), text("b"), call],
    ["ab", "[call]", "> q"],
  ],
  "and then stands where it was delivered": [
    [text("a"), accepted("q"), text("b"), end("ab"), delivered("q"), text("c")],
    ["ab", "[turn_end]", "> q", "c"],
  ],
  "a dropped message stays": [
    [accepted("q"), dropped("q"), end("")],
    ["> q", "[turn_end]"],
  ],
  "the reply to a steer comes after it": [
    [text("a"), accepted("s"), delivered("s"), text("b"), text("\n\nc"), end("ab\n\nc")],
    ["ab", "> s", "\n\nc", "[turn_end]"],
  ],
  "a message that answered a question is shown once": [
    [request, accepted("red"), delivered("red"), answer({ answer: "red" })],
    ["[request]"],
  ],
  "an open request is left to its card": [[request], []],
  "a request knows what ended it": [
    [request, answer(), end("", { outcome: "stopped" })],
    ["[request stopped]", "[turn_end]"],
  ],
  "the present failure is left to the task": [[failed, status("error", error)], ["[turn_end]"]],
  "an earlier one is shown": [
    [failed, status("error", error), accepted("again"), status("queued")],
    ["[failure]", "[turn_end]", "> again"],
  ],
  "an outage after which the task goes on is no failure": [
    [failed, { type: "outage", resumes: [1] }, status("queued"), { type: "settings" }],
    ["[turn_end]", "[outage]", "[settings]"],
  ],
  "a script gathers its lines": [
    [check("running"), notice("Check: make"), notice("Check: 1")],
    ["make running 1\n"],
  ],
  "and keeps the last of many": [
    [
      check("running"),
      notice("Check: make"),
      { ...notice("Check: 2"), output: `0\n${"1\n".repeat(19)}2\n` },
    ],
    [`make running ${"1\n".repeat(19)}2\n`],
  ],
  "and then has its output": [
    [check("running"), notice("Check: make"), check("failed", "1 2")],
    ["make failed 1 2"],
  ],
  "or is cut off": [
    [check("running"), notice("Check: make"), status("stopped")],
    ["make skipped "],
  ],
  "an event of a later release is passed over": [[text("a"), { type: "new" }, text("b")], ["ab"]],
};

for (const [name, [events, blocks]] of Object.entries(STORIES))
  test(`conversation: ${name}`, () =>
    expect(told([...BEGIN, ...events])).toEqual(["> go", ...blocks]));

test("conversation: wherever a message falls, the text is there once and its code is whole", () => {
  const code = "```\na\n\n# b\n```";
  const whole = `One.\n\n${code}\n\nTwo.`;
  for (let cut = 1; cut < whole.length; cut++) {
    const events = [
      text(whole.slice(0, cut)),
      accepted("s"),
      delivered("s"),
      notice("n"),
      text(whole.slice(cut)),
    ];
    const texts = told([...BEGIN, ...events, end(whole)]).filter((block) => !/^[>[]/.test(block));
    expect(texts.join("")).toBe(whole);
    expect(texts.filter((block) => block.includes(code))).toHaveLength(1);
  }
});

test("conversation: a window that begins in mid-answer shows the answer once", () => {
  const window = { from: 50 };
  expect(told([text("b"), end("ab")], window)).toEqual(["ab", "[turn_end]"]);
  expect(told([text("z"), end("a", { truncated: true })], window)).toEqual(["z", "[turn_end]"]);
  expect(told([text("b"), end("ab")], { ...window, plain: true })).toEqual(["b", "[turn_end]"]);
  expect(told([{ type: "tool_result", call_id: "c" }, answer()], window)).toEqual(["[call]"]);
});

test("no mode gives way to a wider one", () => {
  for (const mode of MODE_ORDER)
    for (const usual of MODE_ORDER)
      for (const possible of [MODE_ORDER, ["auto", "full"], ["ask", "full"]]) {
        expect(settleMode({ mode, isChosen: true }, usual, possible)).toBe(mode);
        expect(isWider(settleMode({ mode, isChosen: false }, usual, possible), mode)).toBe(false);
      }
});

test("lines that look like headers are lines of the file", () => {
  const patch = "--- a/f\n+++ b/f\n@@ -3,2 +3,2 @@\n--- x\n+++ y\n z\n";
  expect(fileLines(patch).slice(1)).toEqual([
    { change: "removed", before: 3, text: "--- x" },
    { change: "added", after: 3, text: "+++ y" },
    { before: 4, after: 4, text: " z" },
  ]);
  const changes = parsePatch("--- f\n+++ f\n@@\n-a\n+++ b").map(({ change }) => change);
  expect(changes).toEqual(["hunk", "hunk", "hunk", "removed", "added"]);
});

const at = (time) => new Date(time).toISOString();

test("a run ends when its task goes idle, however long that lasts", () => {
  const pauses = [
    { status: "error", from: at(2), to: at(5) },
    { status: "idle", from: at(6), to: null },
  ];
  expect(runsOf({ status: "success", started_at: at(1), finished_at: at(99), pauses })).toEqual([
    { from: 1, to: 2, status: "error" },
    { from: 5, to: 6, status: "success" },
  ]);
});

test("a long task keeps a row of its own among many short ones", () => {
  const short = (_, index) => ({
    task_id: index,
    status: "success",
    started_at: at(10 + index),
    finished_at: at(11 + index),
  });
  const tasks = [
    { task_id: "long", status: "running", started_at: at(1) },
    ...Array.from({ length: 205 }, short),
  ];
  const { bars, leftOut } = layOut(tasks, 0, 1000);
  expect(bars.filter(({ row }) => row === 0).map(({ key }) => key)).toEqual(["long 0"]);
  expect(leftOut).toBe(5);
});
