// Asking the server, and keeping a view's state in its address so that Back and reload restore it.

import { el, encode } from "./common.mjs";

/** @typedef {import("./common.mjs").Query} Query */
/** @typedef {import("./common.mjs").Child} Child */

/** The server wants another token or key. */
export class Locked extends Error {}

/** @returns {Record<string, string | undefined>} */
export const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** Changes the view in place. @param {Query} changes */
export function change(changes) {
  history.replaceState(history.state, "", `#${encode({ ...state(), ...changes })}`);
  dispatchEvent(new Event("statechange"));
}

/** @param {string} name @param {Query} query */
export async function request(name, query) {
  const secret = localStorage.getItem("bodycut-secret") ?? "";
  const headers = { authorization: `Bearer ${secret.replace(/[^!-~]/g, "")}` };
  const response = await fetch(`read/${name}?${encode(query)}`, { headers }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  throw [401, 403].includes(response.status) ? new Locked(error) : new Error(error);
}

/** @template T @param {string} name @param {Query} query @returns {Promise<T>} */
export const load = async (name, query) => (await request(name, query)).json();

/**
 * A list's first `wanted` items, in as many requests as that takes.
 * @template {{items: unknown[], next: string | number | null}} T
 * @param {string} name @param {Query} query @param {number} wanted @returns {Promise<T>}
 */
export async function loadItems(name, query, wanted) {
  /** @type {T} */
  const all = await load(name, { ...query, limit: wanted });
  while (all.next !== null && all.items.length < wanted) {
    const place = typeof all.next === "number" ? { from: all.next } : { after: all.next };
    /** @type {T} */
    const page = await load(name, { ...query, ...place, limit: wanted - all.items.length });
    all.items.push(...page.items);
    all.next = page.next;
  }
  return all;
}

/** @type {WeakMap<Element, () => Promise<void>>} */
const refreshers = new WeakMap();

/**
 * A part of a view that is drawn again whenever its data or the address has changed.
 * @template T @param {() => Promise<T>} get @param {(data: T) => Child[]} draw
 */
export async function live(get, draw) {
  const box = el("div.live");
  let shown = "";
  let latest = 0;
  const refresh = async () => {
    const turn = ++latest;
    const data = await get();
    const text = location.hash + JSON.stringify(data);
    // A slow answer must not replace a later one.
    if (turn !== latest || text === shown) return;
    shown = text;
    box.replaceChildren(el("div", {}, draw(data)));
  };
  refreshers.set(box, refresh);
  await refresh();
  return box;
}

export const refresh = () => Promise.all([...document.querySelectorAll(".live")].map((box) => refreshers.get(box)?.()));
