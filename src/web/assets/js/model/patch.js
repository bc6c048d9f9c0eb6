/** @file Reading a patch, and writing comments on it. Pure. */

/**
 * @typedef {object} Line
 * @property {"added" | "removed" | "hunk"} [change] `hunk` is any line about the file, not of it.
 * @property {number} [before] Its number in the old file.
 * @property {number} [after] Its number in the new file.
 * @property {string} text With its sign.
 */

/** @typedef {{ path: string, line: Line, text: string }} Comment */

/** Git's headers that say something which the list of files does not. */
const TELLING = /^(old mode|new mode|(new|deleted) file mode (?!100644))/;

/**
 * The lines of a patch. A hunk's header says how long it is, so a line such as `+++ x` within it
 * is not taken for the next header.
 * @param {string} patch
 * @returns {Line[]}
 */
export function parsePatch(patch) {
  let [before, after, oldLeft, newLeft] = [0, 0, 0, 0];
  const lines = patch.replace(/\n$/, "").split("\n");
  return lines.map((text, index) => {
    const hunk = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/.exec(text);
    if (hunk)
      [before, oldLeft, after, newLeft] = hunk.slice(1).map((number) => Number(number ?? 1));
    if (/^(@@|\\)/.test(text)) return { change: "hunk", text };
    if (oldLeft > 0 || newLeft > 0) {
      if (text[0] !== "+") oldLeft--;
      if (text[0] !== "-") newLeft--;
      if (text[0] === "+") return { change: "added", after: after++, text };
      if (text[0] === "-") return { change: "removed", before: before++, text };
      return { before: before++, after: after++, text };
    }
    // What a CLI asks to have approved may have no numbered hunks.
    const pair = text.startsWith("--- ") ? index : index - 1;
    const isHeader =
      lines[pair]?.startsWith("--- ") && lines[pair + 1]?.startsWith("+++ ") && pair + 1 >= index;
    const change = /** @type {const} */ ({ "+": "added", "-": "removed" })[text[0]];
    return { change: isHeader ? "hunk" : change, text };
  });
}

/** The lines of git's patch of one file, without the headers that only name it. @param {string} patch */
export const fileLines = (patch) =>
  parsePatch(patch).flatMap((line) => {
    if (line.before ?? line.after) return [line];
    const tells = /^(@@|\\)/.test(line.text) || TELLING.test(line.text);
    return tells ? [/** @type {Line} */ ({ change: "hunk", text: line.text })] : [];
  });

/** Names a line for as long as it stays what and where it is. @param {Line} line */
export const lineKey = ({ before, after, text }) => `${after ?? before} ${text}`;

/** Such as "line 12". @param {Line} line */
export const lineName = ({ before, after }) => (after ? `line ${after}` : `removed line ${before}`);

/** All comments as one message to the agent. @param {Comment[]} comments */
export function reviewMessage(comments) {
  /** @param {Comment} comment */
  const number = ({ line }) => line.after ?? line.before ?? 0;
  const parts = comments
    .toSorted((a, b) => a.path.localeCompare(b.path) || number(a) - number(b))
    .map(
      ({ path, line, text }) =>
        `${path}, ${lineName(line)}:\n> ${line.text.slice(1, 300).trim()}\n\n${text.trim()}`,
    );
  return ["I have reviewed your changes. Please address these comments.", ...parts].join("\n\n");
}
