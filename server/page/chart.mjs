// A session's charts: prompt size and tokens by call. Every call and every mark is a link.

import { el, href, number, size } from "./common.mjs";

/**
 * @typedef {{call: string, number: number, stream: string, relation: string, cache: string, status: string,
 *   request_bytes: number | null, input_tokens: number | null, cached_tokens: number | null}} Point
 */
/** @typedef {{session: string, points: Point[], total: number}} Series */

const REWRITES = ["trimmed", "summarised", "edited"];
const [LEFT, TOP, BOTTOM] = [64, 14, 24];

/**
 * Axes that are drawn at the screen's own width, so that their text keeps its size.
 * @param {Series} series @param {number} height @param {number[]} ticks @param {(value: number) => string} label
 */
function frame({ session, points, total }, height, ticks, label) {
  const width = Math.min(1040, document.documentElement.clientWidth - 64);
  const slot = (width - LEFT) / total;
  const x = (/** @type {number} */ place) => LEFT + (place - 0.5) * slot;
  const y = (/** @type {number | null} */ value) => height - BOTTOM - ((value ?? 0) / (ticks.at(-1) || 1)) * (height - BOTTOM - TOP);
  const column = Math.max(slot, (width - LEFT) / points.length);
  /** @type {(id: string, title: string, shape: Element) => Element} */
  const link = (id, title, shape) => el("svg:a", { href: href({ session, id, tab: "diff" }), tabindex: -1 }, el("title", {}, title), shape);
  /** @type {(name: string, describe: (point: Point) => string, shapes: Element[], marks?: Element[]) => Element} */
  const draw = (name, describe, shapes, marks = []) =>
    el(
      "svg.chart",
      { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": name },
      ticks.map((value) => el("line.grid", { x1: LEFT, x2: width, y1: y(value), y2: y(value) })),
      ticks.map((value) => el("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, label(value))),
      el("text", { x: total > 1 ? LEFT : x(1) - 14, y: height - 6 }, "Call 1"),
      total > 1 && el("text", { x: width, y: height - 6, "text-anchor": "end" }, `Call ${total}`),
      shapes,
      points.map((point) =>
        link(point.call, `Call ${point.number}: ${describe(point)}`, el("rect.target", { x: x(point.number) - column / 2, width: column, y: TOP, height: y(0) - TOP })),
      ),
      // They lie on top, so that a click on one cannot land on a neighbour.
      marks,
    );
  return { x, y, column, link, draw };
}

/** @param {number[]} values @param {number} base */
function ticksFor(values, base) {
  const largest = Math.max(1, ...values);
  const unit = base ** Math.floor(Math.log(Math.max(1, largest / 5)) / Math.log(base));
  const step = unit * ([1, 2, 5].find((times) => largest <= 5 * unit * times) ?? base);
  return Array.from({ length: Math.ceil(largest / step) + 1 }, (_, index) => index * step);
}

/** The longest stream is a line, and other calls are dots. @param {Series} series @param {import("./search.mjs").Hit[]} hits */
export function sizeChart(series, hits) {
  const { points } = series;
  const { x, y, link, draw } = frame(series, 220, ticksFor(points.map((point) => point.request_bytes ?? 0), 2), size);
  /** @type {Map<string, Point[]>} */
  const streams = new Map();
  for (const point of points) (streams.get(point.stream) ?? streams.set(point.stream, []).get(point.stream))?.push(point);
  const [main = [], ...others] = [...streams.values()].sort((a, b) => b.length - a.length);
  const line = main.map((point) => `${x(point.number)},${y(point.request_bytes)}`).join(" L");
  const dots = [...(main.length === 1 ? main : []), ...others.flat()];
  const shapes = [
    el("path.area", { d: `M${x(main[0]?.number ?? 1)},${y(0)} L${line} V${y(0)} Z` }),
    el("path.size", { d: `M${line}` }),
    ...dots.map((point) => el("circle.other", { cx: x(point.number), cy: y(point.request_bytes), r: points.length < 20 ? 4 : 2.5 })),
  ];

  const marks = [];
  for (const { call, number: place, relation, cache, status, request_bytes } of points) {
    const [cx, cy] = [x(place), y(request_bytes)];
    if (cache === "breaks") marks.push(link(call, `Call ${place}: the cache breaks`, el("path.mark.breaks", { d: `M${cx},${y(0) - 7} l5,9 h-10 Z` })));
    if (REWRITES.includes(relation)) marks.push(link(call, `Call ${place}: ${relation}`, el(`circle.mark.${relation}`, { cx, cy, r: 5 })));
    if (status === "error") marks.push(link(call, `Call ${place}: failed`, el("rect.mark.error", { x: cx - 4, y: cy - 14, width: 8, height: 8 })));
  }
  for (const { first, first_number: from, last_number: to } of hits) {
    if (!first || !from || !to) continue;
    marks.push(link(first, `Call ${from}: first has the text`, el("rect.found", { x: x(from) - 3, y: 2, width: x(to) - x(from) + 6, height: 6, rx: 3 })));
  }
  return draw("Prompt size by call", (point) => `${size(point.request_bytes)}, ${point.relation}`, shapes, marks);
}

/** @param {Series} series */
export function tokenChart(series) {
  const { points } = series;
  const { x, y, column, draw } = frame(series, 130, ticksFor(points.map((point) => point.input_tokens ?? 0), 10), number);
  const width = Math.min(24, column * 0.85);
  /** @type {(kind: string, point: Point, tokens: number | null) => Element} */
  const bar = (kind, point, tokens) => el(`rect.bar.${kind}`, { x: x(point.number) - width / 2, width, y: y(tokens), height: y(0) - y(tokens) });
  const bars = points.flatMap((point) => [bar(point.cached_tokens === null ? "unknown" : "uncached", point, point.input_tokens), bar("cached", point, point.cached_tokens)]);
  return draw("Input tokens by call", (point) => `${number(point.input_tokens) || "unknown"} tokens, ${number(point.cached_tokens) || "unknown"} cached`, bars);
}
