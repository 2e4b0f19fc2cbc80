// Chooses the view from the address, keeps it fresh, and asks for a token or key when one is wanted.

import { callView } from "./call.mjs";
import { el, href, plain } from "./common.mjs";
import { Locked, load, refresh, state } from "./data.mjs";
import { sessionsView } from "./sessions.mjs";
import { timelineView } from "./timeline.mjs";

const SECRET = "bodycut-secret";
/** How often an open view looks for new calls, in milliseconds. */
const POLL = 3000;

const part = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const main = part("main");

/** The presses of Previous and Next that wait for a view to load, while there is one. @type {string[] | null} */
let steps = null;
let latest = 0;
/** What the reader waits for. Anything asked for before it no longer matters. @type {Promise<unknown> | null} */
let awaited = null;

/** @param {string | null} secret */
function unlock(secret) {
  if (secret === null) localStorage.removeItem(SECRET);
  else localStorage.setItem(SECRET, secret);
  part("#who").replaceChildren();
  void render();
}

/** @param {string} why */
function unlockView(why) {
  const input = /** @type {HTMLInputElement} */ (el("input", { type: "password", "aria-label": "Token or key" }));
  const form = el("form.bar", {}, input, el("button", {}, "Open"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    unlock(input.value.trim());
  });
  const wasRefused = localStorage.getItem(SECRET) !== null;
  return [
    el("h1", {}, "Locked"),
    wasRefused && el("p.card.notice.error", { role: "alert" }, "That token or key was refused."),
    el("p.soft", {}, `T${why.slice(1)}.`),
    form,
  ];
}

async function showTenant() {
  /** @type {{tenant: string}} */
  const { tenant } = await load("tenant", {});
  const lock = el("button", { type: "button" }, "Lock");
  lock.addEventListener("click", () => unlock(null));
  part("#who").replaceChildren(el("span.soft", {}, tenant), " ", lock);
}

/** Runs `work` with a sign of loading. @template T @param {() => Promise<T>} work */
async function busy(work) {
  const working = work();
  awaited = working;
  main.ariaBusy = "true";
  try {
    return await working;
  } finally {
    if (awaited === working) awaited = null;
    main.ariaBusy = String(awaited !== null);
  }
}

/** Gives the focus back to the like of the element that has it now. */
function keepFocus() {
  const name = /** @type {HTMLElement | null} */ (document.activeElement)?.dataset.focus;
  return () => name && document.activeElement === document.body && part(`[data-focus="${name}"]`)?.focus({ preventScroll: true });
}

async function render() {
  const turn = ++latest;
  const { session, id } = state();
  const scroll = history.state?.scroll ?? 0;
  /** @type {import("./common.mjs").Child[]} */
  let view;
  try {
    const chosen = () => (!session ? sessionsView() : !id ? timelineView(session) : callView(session, id));
    [view] = await busy(() => Promise.all([chosen(), part("#who").hasChildNodes() || showTenant()]));
  } catch (error) {
    const why = error instanceof Error ? error.message : String(error);
    if (error instanceof Locked) part("#who").replaceChildren();
    view = error instanceof Locked ? unlockView(why) : [el("p.card.notice.error", { role: "alert" }, why)];
  }
  // A slow answer must not replace a view that was asked for later.
  if (turn !== latest) return;
  const refocus = keepFocus();
  part("#problem").replaceChildren();
  main.replaceChildren(el("div", {}, view));
  const trail = [session && el("a", { href: href({ session }) }, plain(session)), id && el("span", {}, part("h1")?.textContent)];
  part("#trail").replaceChildren(...el("div", {}, trail).childNodes);
  document.title = session ? `${plain(session)} · bodycut` : "bodycut";
  scrollTo(0, scroll);
  if (!scroll) part(".chosen")?.scrollIntoView();
  refocus();
  part("input[type=password]")?.focus();

  const [step, ...later] = steps ?? [];
  steps = null;
  if (step) part(`[data-focus="${step}"]`)?.click();
  /** @type {string[] | null} */ (steps)?.push(...later);
}

async function update() {
  const refocus = keepFocus();
  try {
    await refresh();
    part("#problem").replaceChildren();
    refocus();
  } catch (error) {
    if (error instanceof Locked) return render();
    part("#problem").replaceChildren(el("p.card.notice.error", {}, error instanceof Error ? error.message : String(error)));
  }
}

/** A view that is slow to make is asked for less often. */
async function poll() {
  const start = performance.now();
  if (!document.hidden && !awaited) await update();
  setTimeout(poll, Math.max(POLL, 20 * (performance.now() - start)));
}

const saveScroll = () => !awaited && history.replaceState({ scroll: scrollY }, "");

main.addEventListener("click", (event) => {
  saveScroll();
  const step = /** @type {HTMLElement} */ (event.target).closest("a.step")?.getAttribute("data-focus");
  if (!step || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (steps) event.preventDefault();
  steps = steps ? [...steps, step] : [];
});
addEventListener("scrollend", saveScroll);
addEventListener("beforeunload", saveScroll);
addEventListener("hashchange", render);
addEventListener("statechange", () => busy(update));
history.scrollRestoration = "manual";

const token = new URLSearchParams(location.search).get("token");
if (token) {
  localStorage.setItem(SECRET, token);
  history.replaceState(null, "", location.pathname + location.hash);
}
await render();
setTimeout(poll, POLL);
