// A morning's work on a small project, for the screenshot and for tests that want every kind of
// thing on the page.
const LIMITER = `use std::time::{Duration, Instant};

pub struct Limiter {
    capacity: u32,
    tokens: u32,
    refilled: Instant,
}

impl Limiter {
    pub fn allow(&mut self, now: Instant) -> bool {
        let elapsed = now.duration_since(self.refilled).as_secs() as u32;
        self.tokens = self.capacity.min(self.tokens + elapsed);
        self.refilled = now;
        self.take()
    }
}
`;
const FIXED = LIMITER.replace(
  "self.refilled = now;",
  "// Keep the part of a second that has not earned a token yet.\n        self.refilled += Duration::from_secs(elapsed.into());",
);
const FAILURE = `test limiter::refills_under_steady_load ... FAILED
  assertion failed: allowed >= 9 (allowed = 0)
test result: FAILED. 41 passed; 1 failed`;
const REVIEW = `## Two problems, one of them serious

1. **Refunds can be paid twice.** \`refund()\` checks the balance before it takes the lock.
2. The webhook's signature is compared with \`==\`.

| File | Line | Severity |
|---|---|---|
| \`src/refund.rs\` | 88 | high |
| \`src/webhook.rs\` | 31 | medium |

\`\`\`rust
let mut account = accounts.lock(id).await;
ensure!(account.balance >= amount);
\`\`\`
`;

const bash = (command, rest) => ({ tool: "Bash", input: { command }, ...rest });
const write = (file_path, content) => ({
  tool: "Write",
  input: { file_path, content },
  output: "Written.",
});

export const AGENTS = ["claude", "codex", "gemini", "qwen"];

// `agents` says who plays each part. Returns the ids of the tasks worth opening.
export async function stage(daemon, agents = []) {
  const as = (index, options) => ({ agent: agents[index] ?? "claude", ...options });
  daemon.commit({ "src/limiter.rs": LIMITER });
  const first = await daemon.settled(
    daemon.scripted("Explain the retry logic", [{ say: "It backs off." }]),
  );
  const earlier = [
    ["Add an index for the orders query", 1, 9, 6],
    ["Translate the error messages to German", 2, 14, 9],
    [
      "Upgrade the payment client to v5",
      3,
      22,
      5,
      {
        status: "error",
        reason: "rate_limit",
        error: { message: "Rate limit reached", hint: "wait" },
      },
    ],
    ["Write the release notes for 2.4", 0, 31, 12],
    ["Profile the start-up time", 1, 38, 14, { status: "stopped", reason: "requested" }],
    ["Remove the unused feature flags", 2, 47, 11],
    ["Document the webhook payloads", 0, 55, 16],
  ];
  const ago = (minutes) => new Date(Date.now() - minutes * 60_000).toISOString();
  const changes = earlier.map(([title, agent, began, took, ending]) => {
    const usage = {
      input_tokens: took * 9130,
      output_tokens: took * 410,
      cost_usd: agent ? null : took * 0.031,
    };
    const times = {
      created_at: ago(began),
      started_at: ago(began),
      finished_at: ago(began - took - title.length / 60),
    };
    return as(agent, { title, usage, ...times, ...ending });
  });
  await daemon.multiply(first, changes);
  await daemon.call("DELETE", `/v1/tasks/${first}`);

  const review = await daemon.settled(
    daemon.scripted(
      "Review the refund endpoint",
      [{ think: "Locks first." }, { say: REVIEW }],
      as(0, { mode: "read-only" }),
    ),
  );
  const mend = [
    write("src/limiter.rs", FIXED),
    { say: "The limiter now keeps **partial seconds** when it refills." },
  ];
  const rewrite = [
    write("src/limiter.rs", LIMITER.replace("as_secs() as u32", "as_secs_f32().ceil() as u32")),
    { say: "It now rounds up." },
  ];
  const entries = [as(0).agent, as(1).agent];
  [rewrite, mend].forEach((steps, index) =>
    daemon.teach("Keep the limiter fair", steps, entries[1 - index]),
  );
  const check = { command: "grep from_secs src/limiter.rs", retries: 0 };
  const body = {
    prompt: "Keep the limiter fair under steady load",
    agents: entries,
    cwd: daemon.project,
    check,
    pick: "smallest",
  };
  const race = (await daemon.call("POST", "/v1/races?wait=60s", body)).race_id;
  const options = [{ label: "Postgres" }, { label: "SQLite" }];
  const questions = [{ question: "Which database should the tests use?", options }];
  const question = await daemon.settled(
    daemon.scripted(
      "Add integration tests for checkout",
      [{ tool: "AskUserQuestion", input: { questions } }],
      as(0, { worktree: true }),
    ),
  );
  await daemon.scripted(
    "Port the CSV importer to async",
    [bash("cargo check", { hangs: true })],
    as(1, { mode: "full", worktree: true }),
  );
  await daemon.scripted(
    "Find dead links in the docs",
    [bash("lychee docs/", { hangs: true })],
    as(2, { mode: "full", worktree: true }),
  );
  const steps = [
    { say: "I'll reproduce the failure first." },
    bash("cargo test limiter", { output: FAILURE, failed: true }),

    {
      say: "Found it. `allow()` rounds the elapsed time **down to whole seconds** but still resets `refilled`, so a client that calls more than once a second never earns a token.",
    },
    write("src/limiter.rs", FIXED),

    bash("cargo test limiter", { output: "test result: ok. 42 passed; 0 failed" }),
    { say: "All 42 tests pass. I'll commit the fix." },
    bash('git commit -am "Keep partial seconds when the limiter refills"'),
    { say: "Committed." },
  ];
  const prompt = "Find out why the rate limiter test is flaky, and fix it";
  const fix = await daemon.settled(
    daemon.scripted(prompt, steps, as(0, { worktree: true, allow: ["cargo test"] })),
  );
  return { fix, review, question, race };
}
