// One session: a chart of prompt size, and its calls by stream.

import { FRAMEWORK_VIEW, badge, callName, el, figures, href, load, number, paged, saved, short, size, statusBadge, streamName, table, time } from "./common.mjs";

/** @typedef {import("./common.mjs").Row} Row */
/** @typedef {[number: number, bytes: number | null, relation: string, stream: string, call: string]} Point */
/**
 * @typedef {{summary: import("./common.mjs").Summary, total: number, items: Row[], points: Point[],
 *   damage: string[], trimmed: number, summarised: number, edited: number}} Timeline
 */

const REWRITES = /** @type {const} */ (["trimmed", "summarised", "edited"]);
const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [1040, 220, 64, 12, 24];

/** The longest stream is a line. Other calls are dots. @param {string} session @param {Timeline} timeline */
function chart(session, { points, total }) {
  const largest = Math.max(1, ...points.map(([, bytes]) => bytes ?? 0));
  const step = 2 ** Math.ceil(Math.log2(largest / 5));
  const ticks = Array.from({ length: Math.ceil(largest / step) + 1 }, (_, index) => index * step);
  const slot = (WIDTH - LEFT) / total;
  const x = (/** @type {number} */ place) => LEFT + (place - 0.5) * slot;
  const y = (/** @type {number | null} */ bytes) => HEIGHT - BOTTOM - ((bytes ?? 0) / (ticks.at(-1) ?? 1)) * (HEIGHT - BOTTOM - TOP);

  /** @type {Map<string, Point[]>} */
  const streams = new Map();
  for (const point of points) (streams.get(point[3]) ?? streams.set(point[3], []).get(point[3]))?.push(point);
  const [main = [], ...others] = [...streams.values()].sort((a, b) => b.length - a.length);
  const line = main.map(([place, bytes]) => `${x(place)},${y(bytes)}`).join(" L");
  const rewrites = points.filter(([, , relation]) => REWRITES.some((word) => word === relation));
  const width = Math.max(slot, (WIDTH - LEFT) / points.length);

  return el(
    "svg.chart",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Prompt size by call" },
    ticks.map((bytes) => el("line.grid", { x1: LEFT, x2: WIDTH, y1: y(bytes), y2: y(bytes) })),
    ticks.map((bytes) => el("text", { x: LEFT - 8, y: y(bytes) + 4, "text-anchor": "end" }, size(bytes))),
    el("text", { x: LEFT, y: HEIGHT - 6 }, "first call"),
    el("text", { x: WIDTH, y: HEIGHT - 6, "text-anchor": "end" }, "last call"),
    el("path.area", { d: `M${x(main[0]?.[0] ?? 1)},${y(0)} L${line} V${y(0)} Z` }),
    el("path.size", { d: `M${line}` }),
    others.flat().map(([place, bytes]) => el("circle.other", { cx: x(place), cy: y(bytes), r: 2.5 })),
    (rewrites.length < 80 ? rewrites : []).map(([place, , relation]) => el(`line.rule.${relation}`, { x1: x(place), x2: x(place), y1: TOP, y2: y(0) })),
    rewrites.map(([place, bytes, relation]) => el(`circle.mark.${relation}`, { cx: x(place), cy: y(bytes), r: 5 })),
    points.map(([place, bytes, relation, , id]) =>
      el(
        "svg:a",
        { href: href({ session, id, tab: "diff" }), tabindex: -1 },
        el("title", {}, `call ${short(id)}: ${size(bytes)}, ${relation}`),
        el("rect.target", { x: x(place) - width / 2, width, y: TOP, height: y(0) - TOP }),
      ),
    ),
  );
}

/** @param {string} session @param {Row} call */
function row(session, call) {
  const link = (/** @type {string} */ id, /** @type {string} */ text) => el("a", { href: href({ session, id }), title: id }, text);
  const counts = [call.kept, call.dropped, call.changed, call.added];
  return el(
    "tr",
    {},
    el(`td.depth-${Math.min(call.depth, 3)}`, {}, link(call.call, callName(call))),
    el("td.soft", {}, streamName(call)),
    el(
      "td",
      {},
      badge(call.relation),
      call.summary_by && [" by ", link(call.summary_by, short(call.summary_by))],
      [" ", statusBadge(call.status)],
    ),
    el("td", {}, call.previous && badge(call.cache)),
    counts.map((value) => el("td.number", {}, value ? number(value) : "")),
    el("td.number", {}, size(call.request_bytes)),
    el("td.number", {}, number(call.input_tokens)),
    el("td.soft.number", {}, call.started && time(call.started)),
  );
}

/** @param {string} session */
export async function timelineView(session) {
  /** @type {Timeline} */
  const timeline = await load("timeline", { session });
  const { summary, total, damage } = timeline;
  const legend = REWRITES.filter((word) => timeline[word]).map((word) => el(`span.badge.${word}`, {}, `${number(timeline[word])} ${word}`));
  const headings = ["Call", "Stream", "History", "Cache", ">Kept", ">Dropped", ">Changed", ">Added", ">Prompt", ">Tokens in", ">Started"];
  const body = el("tbody");
  return [
    el("h1", {}, session),
    figures({ Calls: number(total), Wire: size(summary.wire), Landed: size(summary.landed), Saved: saved(summary) }),
    summary.error !== null && el("div.card.notice.error", {}, el("b", {}, `Failed in ${summary.failed_run_name} (${summary.failed_run})`), el("pre", {}, summary.error)),
    ...damage.slice(0, 5).map((why) => el("p.card.notice.error", {}, why)),
    total > 0
      ? el("div.card", {}, el("div.bar", {}, el("b", {}, "Prompt size"), el("span.end"), legend), chart(session, timeline))
      : el("p.card.soft", {}, "This session has no model calls. bodycut ls --all lists what it holds."),
    total > 0 && table(headings, body),
    paged(body, timeline, (from) => load("timeline", { session, from }), (call) => row(session, call)),
    summary.traced && el("p.soft", {}, FRAMEWORK_VIEW),
  ];
}
