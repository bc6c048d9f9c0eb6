/** @file The changes tab: the files that a task has changed, each of which opens to its patch. */

/** @import { OpenTask } from "../state/open-task.js" */
/** @import { FileChange } from "../types.js" */
import { download, get } from "../api.js";
import { h, keyed, refill } from "../dom.js";
import { count } from "../format.js";
import { icon } from "../icons.js";
import { Actions, blank, callout, diffStat, loading } from "../widgets.js";
import { Review } from "./comments.js";
import { filePatch, fileSummary, LINES_AT_ONCE } from "./file.js";
import { landing } from "./landing.js";

const MOST_FILES = 1000;
const OPEN_AT_FIRST = 10;

/** @param {OpenTask} open */
export function changesTab(open) {
  return new Changes(open).element;
}

class Changes {
  #list = h("div.stack");
  #body = h("div.stack");
  #actions = new Actions();
  /** The files that are open unless the reader has said otherwise. @type {Set<string>} */
  #small = new Set();
  #show = keyed(
    this.#list,
    (/** @type {FileChange} */ file) => file.path,
    (file) => this.#file(file),
  );
  #folds;
  #review;
  #open;

  /** @param {OpenTask} open */
  constructor(open) {
    const { store, signal } = open;
    this.#open = open;
    this.#folds = store.draft(`folds ${open.id}`, {
      opened: /** @type {Record<string, boolean>} */ ({}),
    });
    this.#review = store.grant.read_only || open.plain ? null : new Review(open);
    const top = [
      landing(open, this.#review),
      this.#actions.alert,
      this.#body,
      this.#list,
      this.#review?.loose,
    ];
    this.element = h(
      "div.panel.changes",
      { onshown: () => this.#load() },
      h("div.scroller", h("div.column.wide", null, ...top)),
      this.#review?.bar,
    );
    const reload = () => this.element.isConnected && !this.element.inert && this.#load();
    store.watch(() => `${open.now.status} ${open.now.final_turn}`, reload, signal);
  }

  #load() {
    loading(this.#body, async () => {
      /** @type {{ files: FileChange[] }} */
      const { files } = await get(`${this.#open.path}/changes`, this.#open.signal);
      this.#small = smallFiles(files);
      this.#show(files.slice(0, MOST_FILES));
      this.#review?.arrange();
      return this.#overview(files);
    });
  }

  /** @param {FileChange[]} files */
  #overview(files) {
    const { path, id } = this.#open;
    const refresh = h("button", { onclick: () => this.#load() }, "Refresh");
    if (!files.length)
      return [
        blank(
          "branch",
          "No changes yet",
          h("p", "The files are still as the task found them."),
          refresh,
        ),
      ];
    /** @param {"insertions" | "deletions"} kind */
    const sum = (kind) => files.reduce((sum, file) => sum + file[kind], 0);
    const stat = diffStat({ insertions: sum("insertions"), deletions: sum("deletions") });
    const save = this.#actions.run(() => download(`${path}/diff`, `${id.slice(0, 8)}.patch`));
    return [
      h(
        "div.toolbar",
        h("span", `${count(files.length, "file")} changed `, stat),
        refresh,
        h("button", { onclick: save }, icon("download"), "Patch"),
      ),
      this.#review && h("small", "Press a line to comment on it."),
      files.length > MOST_FILES &&
        callout(
          "info",
          `The first ${count(MOST_FILES, "file")} are listed. Download the patch for the rest.`,
        ),
    ];
  }

  /** @param {FileChange} file */
  #file(file) {
    const { path, signal } = this.#open;
    const [summary, content] = [h("summary"), h("div.content")];
    const element = h("details.fold.file", summary, content);
    /** @type {FileChange?} */
    let loaded = null;
    const load = () => {
      if (!element.open || loaded === file) return;
      loaded = file;
      loading(
        content,
        () => filePatch(path, file, this.#review, signal),
        () => this.#review?.arrange(),
      );
    };
    element.addEventListener("toggle", load);
    summary.addEventListener("click", () =>
      this.#folds.set({
        opened: { ...this.#folds.value.opened, [`/${file.path}`]: !element.open },
      }),
    );
    /** @param {FileChange} now */
    const show = (now) => {
      file = now;
      refill(summary, ...fileSummary(file));
      element.open =
        this.#folds.value.opened[`/${file.path}`] ?? (element.open || this.#small.has(file.path));
      load();
    };
    return { element, show };
  }
}

/** The first files, for as long as they fit on the page together. @param {FileChange[]} files */
function smallFiles(files) {
  let room = LINES_AT_ONCE;
  const fitting = files.filter(({ insertions, deletions, binary }) => {
    const fits = !binary && insertions + deletions <= room;
    if (fits) room -= insertions + deletions;
    return fits;
  });
  return new Set(fitting.slice(0, OPEN_AT_FIRST).map(({ path }) => path));
}
