/** @file The parts of the API's bodies that the page reads. `/openapi.json` has them in full. */

/**
 * @typedef {"queued" | "running" | "waiting" | "idle" | "success" | "error" | "stopped"} Status
 * @typedef {"read-only" | "ask" | "edit" | "auto" | "full"} Mode
 * @typedef {"shell" | "read" | "edit" | "search" | "fetch" | "network" | "outside" | "other"} Tool
 * @typedef {{ message: string, hint: string }} Problem
 * @typedef {"running" | "passed" | "failed" | "skipped"} ScriptState
 * @typedef {{ cost_usd?: number, tokens?: number, memory?: number }} Budget
 * @typedef {{ status: Status, from: string, to: string? }} Pause
 * @typedef {{ commit: string, into: string }} Merged
 * @typedef {{ name: string, media_type: string, size: number, turn: number }} Artifact
 * @typedef {{ agent: string, reason: string, error: Problem, retry_at: string }} Outage
 * @typedef {{ path: string, change: "added" | "deleted" | "renamed" | "modified", from?: string, insertions: number, deletions: number, binary: boolean }} FileChange
 * @typedef {{ input_tokens: number?, output_tokens: number?, cost_usd: number?, cost_estimated?: boolean }} Usage
 * @typedef {{ files_changed: number, insertions: number, deletions: number }} Changes
 * @typedef {{ path: string, branch: string, base: string, onto?: string, repository: string, changes: Changes? }} Worktree
 */

/**
 * @typedef {object} Request
 * @property {number} request_id
 * @property {"approval" | "question"} kind
 * @property {Tool} tool
 * @property {string} summary
 * @property {string} detail
 * @property {string?} cwd
 * @property {string[]} options
 * @property {boolean} [multiple]
 * @property {string[]} [rules]
 * @property {string?} why
 * @property {string?} expires_at
 */

/**
 * @typedef {object} Answer
 * @property {number} request_id
 * @property {"allow" | "deny" | null} decision
 * @property {string?} answer
 * @property {string?} note
 * @property {boolean} remember
 * @property {string[]} [rules]
 * @property {"task" | "project"} [scope]
 * @property {string?} actor
 * @property {string} by
 */

/**
 * @typedef {object} Summary
 * @property {string} task_id
 * @property {Status} status
 * @property {string?} reason
 * @property {Problem?} error
 * @property {string[]} warnings
 * @property {string} agent
 * @property {Mode} mode
 * @property {boolean} sandboxed
 * @property {string?} project
 * @property {string?} model
 * @property {string?} effort
 * @property {string} cwd
 * @property {string} title
 * @property {number} turn
 * @property {number} seq
 * @property {string?} activity
 * @property {string?} queued_reason
 * @property {number?} final_turn
 * @property {Request[]} requests
 * @property {number} denied_count
 * @property {Usage} usage
 * @property {Usage} turn_usage
 * @property {Budget} budget
 * @property {string[]} fallback
 * @property {string[]} after
 * @property {string?} race
 * @property {string?} [node]
 * @property {string?} [last_seen] Set while its node is away.
 * @property {number?} pid
 * @property {number?} exit_code
 * @property {string} created_at
 * @property {string?} started_at
 * @property {string} updated_at
 * @property {string?} finished_at
 * @property {Pause[]} [pauses]
 * @property {string?} conversation
 * @property {string?} parent
 * @property {Worktree?} worktree
 * @property {Changes?} changes
 * @property {{ state: ScriptState, runs: number, output: string }?} check
 * @property {Merged?} merged
 * @property {object} metadata
 * @property {string} owner
 * @property {string} dir
 */

/**
 * @typedef {Summary & { stdout_tail: string, stderr_tail: string, final: string?, output: unknown, artifacts: Artifact[], truncated: string[] }} Task
 * @typedef {{ task_id: string, problem: string }} Damaged
 * @typedef {{ tasks: Summary[], cursor: string?, damaged?: Damaged[] }} TaskPage
 */

/**
 * @typedef {{ seq: number, time: string, turn: number } & (
 *   | { type: "status", status: Status, reason: string?, error: Problem? }
 *   | { type: "message", message_id: number, state: string, text: string, truncated: boolean }
 *   | { type: "text", text: string }
 *   | { type: "thinking", text: string }
 *   | { type: "notice", text: string, output?: string }
 *   | { type: "tool_call", call_id: string, tool: Tool, name: string, summary: string }
 *   | { type: "tool_result", call_id: string, outcome: "ok" | "failed" | "denied", output: string, truncated: boolean }
 *   | { type: "request" } & Request
 *   | { type: "answer" } & Answer
 *   | { type: "turn_end", outcome: string, final: string, truncated: boolean, usage: Usage, error: Problem? }
 *   | { type: "setup", state: ScriptState, output: string }
 *   | { type: "check", state: ScriptState, output: string }
 *   | { type: "outage", outage: Outage, resumes?: number[] }
 *   | { type: "settings", why: string, agent?: string, model?: string, effort?: string, mode?: Mode, sandbox?: boolean, budget?: Budget }
 *   | { type: "merge" } & Merged
 * )} TaskEvent
 */

/**
 * @template {TaskEvent["type"]} T
 * @typedef {Extract<TaskEvent, { type: T }>} EventOf
 */

/**
 * @typedef {{ name: string, read_only: boolean, no_answer: boolean, no_merge: boolean, project: string?, agents: string[], roots: string[], max_mode: Mode? }} Grant
 * @typedef {{ name: string, state: string, version: string?, path: string?, hint: string?, output: string?, install: string? }} Program
 * @typedef {{ modes: Mode[], default_mode: Mode, model: boolean, effort: boolean }} Capabilities
 * @typedef {{ state: string, source: string? }} Login
 * @typedef {Program & { protocol: string, ready: boolean, login: Login, warnings: string[], capabilities: Capabilities }} Agent
 */

/**
 * @typedef {object} Report
 * @property {string} checked_at
 * @property {boolean} ready
 * @property {Agent[]} agents
 * @property {(Program & { purpose: string? })[]} tools
 * @property {{ name: string, target: string, registered: { agent: string }[], initialized: boolean?, hint: string? }[]} mcp_servers
 * @property {{ name: string, purpose: string?, ready: boolean, hint: string? }[]} capabilities
 * @property {{ name: string, ok: boolean, detail: string, hint: string? }[]} system
 * @property {string[]} warnings
 */

/**
 * @typedef {{ name: string, path: string, agent: string?, mode: Mode?, worktree: boolean, setup: string?, check: { command: string }? }} Project
 * @typedef {{ race_id: string, status: Status, pick: "first" | "smallest", winner: string?, entries: (Summary & { diff: Changes? })[], created_at: string }} Race
 * @typedef {{ turns: number, input_tokens: number, output_tokens: number, cost_usd: number, cost_estimated: boolean, unpriced_turns: number }} Sum
 * @typedef {{ rows: (Sum & { key: string? })[], total: Sum, nodes_away?: string[] }} UsageReport
 * @typedef {{ name: string, online: boolean, agents: string[], projects: string[], running: number, queued: number, max_running: number, draining: boolean, sandbox: boolean, version: string, last_seen: string }} Machine
 * @typedef {{ node: string?, problem: string?, nodes: Machine[] }} Cluster
 */

export {};
