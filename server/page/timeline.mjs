// One session: its charts, and its calls by stream.

import { sizeChart, tokenChart } from "./chart.mjs";
import { badge, el, figures, href, number, plain, saved, size, statusBadge, streamName, table, time } from "./common.mjs";
import { field, jump, more, rows } from "./controls.mjs";
import { live, load, loadItems, state } from "./data.mjs";
import { hitList, loadHits } from "./search.mjs";

/** @typedef {import("./common.mjs").Row} Row */
/** @typedef {import("./search.mjs").Hits} Hits */
/** @typedef {{summary: import("./common.mjs").Summary, counts: Record<string, number>, points: import("./chart.mjs").Point[], damage: string[]}} Session */
/** @typedef {{total: number, items: Row[], next: number | null}} Calls */

const STEP = 200;
const KINDS = { trimmed: "trimmed", summarised: "summarised", edited: "edited", breaks: "with a cache break", error: "failed" };

/** @param {string} session @param {Row} call @param {Hits | null} hits */
function row(session, call, hits) {
  const link = (/** @type {string} */ id, /** @type {string} */ text) => el("a", { href: href({ session, id }), title: id }, text);
  const counts = [call.kept, call.dropped, call.changed, call.added];
  return el(
    "tr",
    {},
    el(`td.depth-${Math.min(call.depth, 3)}`, {}, link(call.call, `Call ${call.number}`)),
    el("td.soft", {}, streamName(call)),
    el(
      "td",
      {},
      badge(call.relation),
      call.summary_by && [" ", link(call.summary_by, "by…")],
      [" ", statusBadge(call.status), " "],
      hits?.items.some((hit) => hit.first === call.call) && el("mark", {}, "first has it"),
      hits?.items.some((hit) => hit.dropped_by === call.call) && el("mark", {}, "drops it"),
    ),
    el("td", {}, call.previous && badge(call.cache)),
    counts.map((value) => el("td.number", {}, value ? number(value) : "")),
    [size(call.request_bytes), number(call.input_tokens), number(call.cached_tokens)].map((text) => el("td.number", {}, text)),
    el("td.soft.number", {}, call.started && time(call.started)),
  );
}

/** Each kind's count lists just those calls. @param {string} session @param {Session["counts"]} counts */
function legend(session, counts) {
  const { only, text } = state();
  const kinds = Object.entries(KINDS).filter(([kind]) => counts[kind]);
  const links = kinds.map(([kind, label]) => el(`a.badge.${kind}`, { href: href({ session, text, only: kind }) }, `${number(counts[kind])} ${label}`));
  return [...links, only && el("a", { href: href({ session, text }) }, "Show all calls")];
}

/** @param {string} session @param {[Session, Calls, Hits | null]} data */
function draw(session, [{ summary, counts, points, damage }, calls, hits]) {
  const series = { session, points, total: summary.calls };
  const headings = ["Call", "Stream", "History", "Cache", ">Kept", ">Dropped", ">Changed", ">Added", ">Prompt", ">Tokens in", ">Cached", ">Started"];
  const heading = (/** @type {string} */ title, /** @type {import("./common.mjs").Child[]} */ keys) => el("div.bar", {}, el("b", {}, title), el("span.end"), keys);
  return [
    figures({
      Calls: number(summary.calls),
      "Tokens in": number(summary.input_tokens),
      Cached: number(summary.cached_tokens),
      Wire: size(summary.wire),
      Landed: size(summary.landed),
      Saved: saved(summary),
    }),
    summary.error !== null && el("div.card.notice.error", {}, el("b", {}, `Failed in ${summary.failed_run_name} (${summary.failed_run})`), el("pre", {}, summary.error)),
    ...damage.slice(0, 5).map((why) => el("p.card.notice.error", {}, why)),
    summary.calls > 0
      ? el("div.card", {}, heading("Prompt size", legend(session, counts)), sizeChart(series, hits?.items ?? []))
      : el("p.card.soft", {}, "This session has no model calls. bodycut ls --all lists what it holds."),
    summary.input_tokens !== null && el("div.card", {}, heading("Input tokens", ["cached", "uncached", "unknown"].map(badge)), tokenChart(series)),
    ...(hits ? hitList(hits) : []),
    calls.total > 0 && table(headings, el("tbody", {}, calls.items.map((call) => row(session, call, hits)))),
    calls.next !== null && more(STEP, calls.total - calls.items.length),
  ];
}

/** @param {string} session */
export async function timelineView(session) {
  // One after the other, so that the server works the timeline out once.
  /** @type {() => Promise<[Session, Calls, Hits | null]>} */
  const get = async () => [await load("session", { session }), await loadItems("calls", { session, only: state().only }, rows(STEP)), await loadHits({ session })];
  return [
    el("div.bar", {}, el("h1", {}, plain(session)), el("span.end"), jump("Go to call", (id) => ({ session, id })), field("text", "Search this session")),
    await live(get, (data) => draw(session, data)),
  ];
}
