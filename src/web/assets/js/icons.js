/** @file Icons: one stroked path each, on a grid of 16. */

const SVG = "http://www.w3.org/2000/svg";
const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";

const PATHS = {
  queued: RING,
  running: "M8 1.75a6.25 6.25 0 1 1-6.25 6.25",
  waiting: `${RING}M8 4.8v3.7M8 11.1v.1`,
  idle: `${RING}M6.5 6v4M9.5 6v4`,
  success: `${RING}M5.3 8.2l1.9 1.9l3.5-3.9`,
  error: `${RING}M5.9 5.9l4.2 4.2M10.1 5.9l-4.2 4.2`,
  stopped: `${RING}M6.25 6.25h3.5v3.5h-3.5z`,
  shell: "M3 4.5l3.5 3.5l-3.5 3.5M8.5 12h4.5",
  read: "M4 2h5l3.5 3.5v8.5h-8.5zM6.3 8.3h4M6.3 11h4",
  edit: "M2.5 13.5l.7-3.2l7.8-7.8l2.5 2.5l-7.8 7.8zM9.3 4.2l2.5 2.5",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 1 0 0-9M10.4 10.4l3.4 3.4",
  fetch: `${RING}M2 8h12M8 1.75c-3.4 3.5-3.4 9 0 12.5c3.4-3.5 3.4-9 0-12.5`,
  other: "M8 1.8l5.4 3.1v6.2l-5.4 3.1l-5.4-3.1v-6.2zM8 8v.1",
  info: `${RING}M8 7.5v3.7M8 4.9v.1`,
  plus: "M8 3v10M3 8h10",
  back: "M10 3l-5 5l5 5",
  down: "M8 3v10M4 9l4 4l4-4",
  send: "M8 13v-10M4 7l4-4l4 4",
  download: "M8 2.5v8M4.8 7.5l3.2 3.2l3.2-3.2M3 13.5h10",
  branch: "M4.5 2v12M11.5 2.5v2c0 4-7 2.5-7 6.5",
  folder: "M2 3.5h4l1.5 2h6.5v7.5h-12z",
  theme: `${RING}v12.5M8 5h5M8 8h6M8 11h5`,
  leave: "M6.5 2.5h-3.5v11h3.5M7 8h7M11 5l3 3l-3 3",
  tasks: "M2.5 4h.1M2.5 8h.1M2.5 12h.1M5.5 4h8M5.5 8h8M5.5 12h8",
  timeline: "M2 4h6M6 8h8M4 12h5",
  doctor: "M1.5 8h3l2-5l3 10l2-5h3",
  race: "M3.5 14v-11.5h9l-2 3l2 3h-9",
  usage: "M3 13.5v-4M8 13.5v-11M13 13.5v-7",
  node: "M2.5 2.5h11v4.5h-11zM2.5 9h11v4.5h-11zM5 4.75h.1M5 11.25h.1",
  network: "M2 8h12M11 5l3 3l-3 3M2 4v8",
  outside: "M7 3h-4v10h10v-4M9.5 2.5h4v4M13.5 2.5l-6 6",
  merge: "M4.5 2v12M4.5 4c0 4 3 5 8 5",
  change: "M2.5 5.5h11l-3-3M13.5 10.5h-11l3 3",
  copy: "M5.5 5.5h8v8h-8zM2.5 10.5v-8h8",
  close: "M4 4l8 8M12 4l-8 8",
  code: "M5.5 4.5l-3.5 3.5l3.5 3.5M10.5 4.5l3.5 3.5l-3.5 3.5",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name @param {string} [label] What it means, unless the text beside it says so. */
export function icon(name, label) {
  const [svg, path] = [document.createElementNS(SVG, "svg"), document.createElementNS(SVG, "path")];
  const meaning = label ? { role: "img", "aria-label": label } : { "aria-hidden": "true" };
  for (const [key, value] of Object.entries({
    class: `icon icon-${name}`,
    viewBox: "0 0 16 16",
    ...meaning,
  })) {
    svg.setAttribute(key, value);
  }
  path.setAttribute("d", PATHS[name] ?? PATHS.other);
  svg.append(path);
  return svg;
}
