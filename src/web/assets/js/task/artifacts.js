/** @file The artifacts tab: the files that the agent has left for its caller. */

/** @import { OpenTask } from "../state/open-task.js" */
/** @import { Artifact } from "../types.js" */
import { download, getText, request } from "../api.js";
import { h, keyed } from "../dom.js";
import { joined, size } from "../format.js";
import { icon } from "../icons.js";
import { Markdown } from "../markdown.js";
import { Actions, codeBox, fold, loading, revealed } from "../widgets.js";

const PREVIEW_CHARACTERS = 64 * 1024;
const LARGEST_PICTURE = 16 * 1024 * 1024;
const OPEN_AT_FIRST = 4;

/** @param {OpenTask} open */
export function artifactsTab(open) {
  const [list, actions] = [h("div.stack"), new Actions()];
  /** @param {Artifact} artifact */
  const create = (artifact) => {
    const { name, turn } = artifact;
    const path = `${open.path}/artifacts/${name.split("/").map(encodeURIComponent).join("/")}`;
    const onclick = actions.run(() => download(path, name));
    const summary = [
      h("code", revealed(name)),
      h("small", joined(size(artifact.size), `turn ${turn}`)),
    ];
    const body = () => [
      loading(h("div.preview"), () => preview(artifact, path, open.signal)),
      h("button", { onclick, "aria-label": `Download ${name}` }, icon("download"), "Download"),
    ];
    return {
      element: fold(
        "file.artifact",
        summary,
        body,
        open.now.artifacts.indexOf(artifact) < OPEN_AT_FIRST,
      ),
    };
  };
  const show = keyed(list, ({ name, size, turn }) => `${size} ${turn} ${name}`, create);
  open.watch(({ artifacts }) => show(artifacts));
  return h("div.panel", h("div.scroller", h("div.column", actions.alert, list)));
}

/** @param {Artifact} artifact @param {string} path @param {AbortSignal} signal */
async function preview({ name, media_type, size }, path, signal) {
  if (/^image\/(png|jpeg|gif|webp)$/.test(media_type) && size <= LARGEST_PICTURE) {
    // On a canvas, since the page's policy lets an `img` show only the daemon's own files.
    const picture = await createImageBitmap(await (await request(path, { signal })).blob());
    const canvas = h("canvas", {
      role: "img",
      "aria-label": name,
      width: picture.width,
      height: picture.height,
    });
    canvas.getContext("bitmaprenderer")?.transferFromImageBitmap(picture);
    return [canvas];
  }
  if (!/^text\/|json|xml/.test(media_type))
    return [h("small", `There is no preview of ${media_type}.`)];
  const { text, isCut } = await getText(path, PREVIEW_CHARACTERS, signal);
  return [
    media_type.endsWith("markdown") ? new Markdown(text).element : codeBox(text),
    isCut && h("small", "Only its start is shown."),
  ];
}
