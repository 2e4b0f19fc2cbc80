// The hits of a search, in one session or in all.

import { el, href, plain } from "./common.mjs";
import { more, rows } from "./controls.mjs";
import { loadItems, state } from "./data.mjs";

/**
 * @typedef {{session: string, role: string, body: string, text: string, match: [number, number],
 *   first: string | null, first_number: number | null, last: string | null, last_number: number | null,
 *   dropped_by: string | null, dropped_by_number: number | null}} Hit
 */
/** @typedef {{items: Hit[], next: string | null, damage: string[]}} Hits */

const STEP = 100;

/** `null` if nothing is searched for. @param {import("./common.mjs").Query} within @returns {Promise<Hits | null>} */
export async function loadHits(within) {
  const pattern = state().text;
  return pattern ? loadItems("search", { ...within, pattern, ignore_case: true }, rows(STEP)) : null;
}

/** @param {Hit} hit */
function hitCard(hit) {
  const { session, first, last, dropped_by } = hit;
  const link = (/** @type {string} */ id, /** @type {number | null} */ number, tab = "messages") => el("a", { href: href({ session, id, tab }) }, `Call ${number}`);
  const characters = [...hit.text];
  const text = (/** @type {number} */ from, /** @type {number | undefined} */ to) => characters.slice(from, to).join("");
  const place = el(
    "span",
    {},
    first ? link(first, hit.first_number) : plain(hit.body),
    last && last !== first && [" to ", link(last, hit.last_number)],
    dropped_by && [", dropped by ", link(dropped_by, hit.dropped_by_number, "diff")],
  );
  const title = !state().session && el("a", { href: href({ session, text: state().text }) }, plain(session));
  return el(
    "article.card.hit",
    {},
    el("div.bar", {}, title, place, el("span.badge.end", {}, hit.role)),
    el("pre", {}, text(0, hit.match[0]), el("mark", {}, text(...hit.match)), text(hit.match[1], undefined)),
  );
}

/** @param {Hits} hits */
export function hitList({ items, next, damage }) {
  return [
    ...damage.slice(0, 5).map((why) => el("p.card.notice.error", {}, `Not searched: ${why}`)),
    ...items.map(hitCard),
    items.length === 0 && el("p.card.soft", {}, "That text was not found."),
    next !== null && more(STEP),
  ];
}
