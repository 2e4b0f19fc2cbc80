// The list of sessions, or the hits of a search among them.

import { el, figures, href, number, plain, saved, size, statusBadge, table, time } from "./common.mjs";
import { choice, field, more, rows } from "./controls.mjs";
import { live, loadItems, state } from "./data.mjs";
import { hitList, loadHits } from "./search.mjs";

/** @typedef {import("./common.mjs").Summary} Summary */
/** @typedef {{total: number, calls: number, wire: number, landed: number, items: Summary[], next: string | null}} Sessions */

const STEP = 100;

/** @param {Summary} summary */
function row(summary) {
  const { session, calls, input_tokens, cached_tokens, output_tokens, wire, landed, active } = summary;
  const counts = [calls, input_tokens, cached_tokens, output_tokens].map(number);
  return el(
    "tr",
    {},
    el("td", {}, el("a", { href: href({ session }) }, plain(session))),
    el("td", { title: summary.error ?? "" }, statusBadge(summary.status), " ", summary.error),
    [...counts, size(wire), size(landed), saved(summary)].map((text) => el("td.number", {}, text)),
    el("td.soft.number", {}, time(active)),
  );
}

function filters() {
  const { name, since, until, failed } = state();
  // The dates are the reader's own, as the times in the list are.
  const instant = (/** @type {string | undefined} */ date, /** @type {string} */ clock) => date && new Date(`${date}T${clock}`).toJSON();
  return { name, failed, since: instant(since, "00:00:00"), until: instant(until, "23:59:59") };
}

/** @param {Sessions} sessions */
function list(sessions) {
  const { total, calls, wire, landed, items, next } = sessions;
  if (total === 0) {
    const hint = "Nothing has landed yet. Record a program through this server, or run bodycut cut on a log.";
    return [el("p.card.soft", {}, Object.values(filters()).some(Boolean) ? "No session matches." : hint)];
  }
  const headings = ["Session", "Status", ">Calls", ">Tokens in", ">Cached", ">Out", ">Wire", ">Landed", ">Saved", ">Active"];
  return [
    figures({ Sessions: number(total), Calls: number(calls), Wire: size(wire), Landed: size(landed), Saved: saved(sessions) }),
    table(headings, el("tbody", {}, items.map(row))),
    next !== null && more(STEP, total - items.length),
  ];
}

export async function sessionsView() {
  /** @type {() => Promise<Sessions | import("./search.mjs").Hits>} */
  const get = async () => (await loadHits(filters())) ?? loadItems("sessions", { ...filters(), sort: state().sort }, rows(STEP));
  const results = await live(get, (found) => ("total" in found ? list(found) : hitList(found)));
  const order = choice("sort", "Order", { time: "Latest first", size: "Largest first", uncached: "Most uncached tokens" });
  return [
    el("div.bar", {}, el("h1", {}, "Sessions"), el("span.end"), field("name", "Find a session"), field("text", "Search all text")),
    el("p.bar", {}, field("since", "Since", "date"), field("until", "Until", "date"), field("failed", "Failed", "checkbox"), el("span.end"), order),
    results,
  ];
}
