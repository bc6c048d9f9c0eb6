/** @file The changes tab: a task's patch, in colour. A large one is shown bit by bit. */

/** @import { LiveTask } from "./page.js" */
import { download, pieces, request } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { icon } from "../icons.js";
import { Actions, blank, callout, diffStat, fold, loading } from "../widgets.js";

const MOST_CHARACTERS = 4_000_000;
const MOST_FILES = 1000;
const LINES_AT_ONCE = 1500;
const LONGEST_LINE = 2000;

/**
 * @typedef {{ change?: "added" | "removed" | "hunk", before?: number, after?: number, text: string }} Line
 * @typedef {{ name: string, remarks: string[], lines: Line[], insertions: number, deletions: number }} File
 */

/** @param {LiveTask} live */
export function changesTab(live) {
  const [files, actions] = [h("div.stack"), new Actions()];
  const load = () => {
    loading(files, async () => show(await read(live), controls));
  };
  const save = actions.run(() =>
    download(`${live.path}/diff`, `${live.now.task_id.slice(0, 8)}.patch`),
  );
  const controls = [
    h("button", { onclick: load }, "Refresh"),
    h("button", { onclick: save }, icon("download"), "Patch"),
  ];
  const panel = h(
    "div.panel",
    { onshown: load },
    h("div.scroller", h("div.column.wide", actions.alert, files)),
  );
  let { status } = live.now;
  live.watch((task) => {
    if (task.status !== status && !panel.inert) load();
    status = task.status;
  });
  return panel;
}

/** @param {LiveTask} live */
async function read({ path, signal }) {
  let patch = "";
  for await (const piece of pieces(await request(`${path}/diff`, { signal }))) {
    patch += piece;
    if (patch.length > MOST_CHARACTERS) break;
  }
  return patch;
}

/** @param {string} patch @param {HTMLElement[]} controls */
function show(patch, controls) {
  const files = patch
    .split(/(?:^|\n)diff --git /)
    .slice(1)
    .map(parse);
  if (!files.length)
    return [
      blank(
        "branch",
        "No changes yet",
        h("p", "The files are still as the task found them."),
        controls[0],
      ),
    ];
  /** @param {"insertions" | "deletions"} kind */
  const total = (kind) => files.reduce((sum, file) => sum + file[kind], 0);
  const stat = diffStat({ insertions: total("insertions"), deletions: total("deletions") });
  let room = LINES_AT_ONCE;
  const sections = files.slice(0, MOST_FILES).map((file) => {
    const open = file.lines.length <= room;
    if (open) room -= file.lines.length;
    const summary = [
      h("code", file.name),
      ...file.remarks.map((remark) => h("span.pill", remark)),
      diffStat(file),
    ];
    return fold(
      "file",
      summary,
      () => (file.lines.length ? lines(file.lines) : [h("small", "There are no lines to show.")]),
      open,
    );
  });
  const isCut = patch.length > MOST_CHARACTERS || files.length > MOST_FILES;
  return [
    h("div.toolbar", h("span", `${count(files.length, "file")} changed `, stat), ...controls),
    isCut &&
      callout("info", "The patch is too large to show or count in full. Download it for the rest."),
    ...sections,
  ];
}

/** @param {Line[]} all @returns {HTMLElement[]} */
function lines(all) {
  const rows = all.slice(0, LINES_AT_ONCE).map(({ change, before, after, text }) => {
    const shown =
      text.length > LONGEST_LINE
        ? `${text.slice(0, LONGEST_LINE)}… (${count(text.length, "character")})`
        : text;
    return h(
      "div.line",
      { "data-change": change, "data-before": before, "data-after": after },
      h("span", shown),
    );
  });
  const rest = all.slice(LINES_AT_ONCE);
  const more = h(
    "button.earlier",
    { onclick: () => void more.replaceWith(...lines(rest)) },
    `Show more (${count(rest.length, "line")})`,
  );
  return rest.length ? [...rows, more] : rows;
}

/** One file's part of a patch, from after `diff --git `. @param {string} part @returns {File} */
function parse(part) {
  const [paths, ...rest] = part.replace(/\n$/, "").split("\n");
  const start = rest.findIndex((line) => line.startsWith("@@ "));
  const header = start < 0 ? rest : rest.slice(0, start);
  /** @param {string} name */
  const field = (name) => header.find((line) => line.startsWith(name))?.slice(name.length);
  const [from, to] = [field("rename from "), field("rename to ")];
  // Unless it was renamed, the line has the same path twice.
  const name =
    from && to
      ? `${unquote(from)} → ${unquote(to)}`
      : unquote(paths.slice((paths.length + 1) / 2)).slice(2);
  const signs = {
    new: "new file",
    deleted: "deleted file",
    binary: "GIT binary patch",
    "mode changed": "new mode",
  };
  const remarks = Object.entries(signs).flatMap(([remark, sign]) =>
    field(sign) === undefined ? [] : [remark],
  );

  let [before, after, insertions, deletions] = [0, 0, 0, 0];
  /** @param {string} text @returns {Line} */
  const number = (text) => {
    switch (text[0]) {
      case "@":
        [before, after] = (/-(\d+)\S* \+(\d+)/.exec(text) ?? []).slice(1).map(Number);
        return { change: "hunk", text };
      case "+":
        insertions++;
        return { change: "added", after: after++, text };
      case "-":
        deletions++;
        return { change: "removed", before: before++, text };
      case "\\":
        return { text };
      default:
        return { before: before++, after: after++, text };
    }
  };
  const numbered = start < 0 ? [] : rest.slice(start).map(number);
  return { name, remarks, lines: numbered, insertions, deletions };
}

/** Git quotes an unusual path, with its UTF-8 in octal. Other escapes are best left visible. @param {string} path */
function unquote(path) {
  if (!path.startsWith('"')) return path;
  return path
    .slice(1, -1)
    .replace(/((?:\\[23][0-7]{2})+)|\\(["\\])/g, (_, /** @type {string?} */ octal, character) => {
      const bytes = octal
        ?.split("\\")
        .slice(1)
        .map((digits) => parseInt(digits, 8));
      return bytes ? new TextDecoder().decode(Uint8Array.from(bytes)) : character;
    });
}
