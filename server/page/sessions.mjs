// The list of sessions, newest first, with what each one saves.

import { el, figures, href, load, number, paged, saved, size, statusBadge, table, time } from "./common.mjs";

/** @typedef {import("./common.mjs").Summary} Summary */
/** @typedef {{total: number, calls: number, wire: number, landed: number, items: Summary[]}} Sessions */

/** @param {Summary} summary */
function row(summary) {
  const { session, traced, calls, wire, landed, updated } = summary;
  return el(
    "tr",
    {},
    el("td", {}, el("a", { href: href({ session }) }, session)),
    el("td.soft", {}, traced ? "traced" : "log"),
    el("td", { title: summary.error ?? "" }, statusBadge(summary.status), " ", summary.error),
    [number(calls), size(wire), size(landed), saved(summary)].map((text) => el("td.number", {}, text)),
    el("td.soft.number", {}, time(updated)),
  );
}

/** @param {string} search */
async function results(search) {
  /** @type {(from: number) => Promise<Sessions>} */
  const page = (from) => load("sessions", { search, from });
  const first = await page(0);
  if (first.total === 0) {
    const hint = "Nothing has landed yet. Point LANGSMITH_ENDPOINT at this server, or run bodycut cut on a log.";
    return el("p.card.soft", {}, search ? "No session’s name has that in it." : hint);
  }
  const { total, calls, wire, landed } = first;
  const body = el("tbody");
  return el(
    "div",
    {},
    figures({ Sessions: number(total), Calls: number(calls), Wire: size(wire), Landed: size(landed), Saved: saved(first) }),
    table(["Session", "Kind", "Status", ">Calls", ">Wire", ">Landed", ">Saved", ">Updated"], body),
    paged(body, first, page, row),
  );
}

export async function sessionsView() {
  const input = /** @type {HTMLInputElement} */ (el("input.end", { type: "search", placeholder: "Find a session", "aria-label": "Find a session" }));
  const list = el("div", {}, await results(""));
  input.addEventListener("input", async () => {
    const search = input.value;
    const found = await results(search);
    if (search === input.value) list.replaceChildren(found);
  });
  return [el("div.bar", {}, el("h1", {}, "Sessions"), input), list];
}
