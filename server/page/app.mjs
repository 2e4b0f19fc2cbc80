// Chooses the view from the address, and asks for a token or key when the server wants one.

import { callView } from "./call.mjs";
import { Locked, el, href, short } from "./common.mjs";
import { sessionsView } from "./sessions.mjs";
import { timelineView } from "./timeline.mjs";

const token = new URLSearchParams(location.search).get("token");
if (token) {
  sessionStorage.setItem("secret", token);
  history.replaceState(null, "", location.pathname + location.hash);
}

/** @param {string} why */
function unlockView(why) {
  const input = /** @type {HTMLInputElement} */ (el("input", { type: "password", "aria-label": "Token or key", autofocus: "" }));
  const form = el("form.bar", {}, input, el("button", {}, "Open"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    sessionStorage.setItem("secret", input.value.trim());
    void render();
  });
  return [el("h1", {}, "Locked"), el("p.soft", {}, `T${why.slice(1)}.`), form];
}

async function render() {
  const address = location.hash;
  const { session, id, tab, against } = Object.fromEntries(new URLSearchParams(address.slice(1)));
  /** @type {import("./common.mjs").Child[]} */
  let view;
  try {
    view = await (!session ? sessionsView() : !id ? timelineView(session) : callView(session, id, tab, against));
  } catch (error) {
    const why = error instanceof Error ? error.message : String(error);
    view = error instanceof Locked ? unlockView(why) : [el("p.card.notice.error", {}, why)];
  }
  // A slow answer must not replace a view that was asked for later.
  if (address !== location.hash) return;
  const trail = [session && el("a", { href: href({ session }) }, session), id && el("span", {}, `call ${short(id)}`)];
  document.querySelector("#trail")?.replaceChildren(...el("div", {}, trail).childNodes);
  document.querySelector("main")?.replaceChildren(el("div", {}, view));
  document.title = session ? `${session} · bodycut` : "bodycut";
  scrollTo(0, 0);
}

addEventListener("hashchange", render);
await render();
