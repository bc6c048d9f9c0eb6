/** @file What the start form holds, and the body that it becomes. */

/** @import { Mode } from "../types.js" */

export const BLANK = {
  prompt: "",
  /** Several make a race. None: the form has not been opened yet. @type {string[]} */
  agents: [],
  pick: "first",
  project: "",
  cwd: "",
  node: "",
  /** @type {Mode?} */
  mode: null,
  /** A person has chosen the mode; it is not a default. */
  isChosen: false,
  /** The same for the agents and for the worktree, which another project's defaults then leave alone. */
  areAgentsChosen: false,
  isWorktreeChosen: false,
  worktree: false,
  setup: "",
  check: "",
  budget: "",
  fallback: "",
  artifacts: false,
  timeout: "",
  model: "",
  allow: "",
  hosts: "",
  /** After a reload, only their names are left. @type {(File | { name: string })[]} */
  attachments: [],
};

/** @typedef {typeof BLANK} Start */

/** The next task is likely to be for the same place and agent. @param {Start} sent @returns {Start} */
export function nextAfter({ project, cwd, worktree, node, agents, mode }) {
  return { ...BLANK, project, cwd, worktree, node, agents: agents.slice(0, 1), mode };
}

/** The form's name for each field that a refusal may mention. @type {Record<string, string>} */
export const LABELS = {
  prompt: "Prompt",
  agent: "Agent",
  agents: "Agent",
  project: "Project",
  cwd: "Directory",
  node: "Node",
  mode: "Mode",
  worktree: "Worktree",
  setup: "Setup",
  check: "Check",
  budget: "Budget in dollars",
  "budget.cost_usd": "Budget in dollars",
  fallback: "Agent to fall back on",
  timeout: "Time limit per turn",
  model: "Model",
  allow: "Commands to allow",
  hosts: "Hosts to allow",
  attachments: "Attachments",
};

/** @param {Start} start @param {boolean} takesModel */
export async function bodyOf(start, takesModel) {
  const { prompt, agents, pick, mode, worktree } = start;
  /** @param {string} text */
  const given = (text) => text.trim() || null;
  /** @param {string} text */
  const lines = (text) => given(text)?.split(/\s*\n\s*/);
  const isRace = agents.length > 1;
  const fallback = start.fallback && start.fallback !== agents[0] ? [start.fallback] : null;
  return {
    prompt,
    ...(isRace ? { agents, pick } : { agent: agents[0], worktree, fallback }),
    project: given(start.project),
    cwd: start.project ? null : given(start.cwd),
    node: given(start.node) ?? undefined,
    mode,
    setup: isRace || worktree ? given(start.setup) : null,
    check: given(start.check),
    budget: start.budget ? { cost_usd: Number(start.budget) } : null,
    artifacts: start.artifacts || null,
    timeout: given(start.timeout),
    model: takesModel ? given(start.model) : null,
    allow: lines(start.allow),
    hosts: lines(start.hosts),
    attachments: await Promise.all(start.attachments.map(upload)),
  };
}

/** @param {Start["attachments"][number]} file @returns {Promise<object>} */
function upload(file) {
  return new Promise((resolve, reject) => {
    const fail = () =>
      reject(new Error(`Cannot read ${file.name}. Choose it again, or remove it.`));
    if (!(file instanceof File)) return fail();
    const reader = new FileReader();
    reader.onload = () =>
      resolve({
        name: file.name,
        media_type: file.type || null,
        data: String(reader.result).split(",")[1] ?? "",
      });
    reader.onerror = fail;
    reader.readAsDataURL(file);
  });
}
