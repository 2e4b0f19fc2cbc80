// One call: its messages, its answer, what changed, and its exact bytes.

import { badge, button, count, el, figures, href, number, size, statusBadge, streamName, time } from "./common.mjs";
import { jump, more, rows } from "./controls.mjs";
import { live, load, loadItems, request, state } from "./data.mjs";

/** @typedef {{text: string, more: number}} Preview */
/** @typedef {{type: string, bytes: number, url: string | null}} Media */
/** @typedef {{kind: string, name: string, call_id: string, call_arguments: Preview | null, preview: Preview, media: Media | null}} Block */
/** @typedef {{role: string, blocks: Block[]}} Message */
/** @typedef {{index: number, path: string, message: Message}} Item */
/** @typedef {{fate: string, path: string, title: string, lines: {sign: string, text: string}[]}} Change */
/** @typedef {{path: string, offset: number, why: string | null, messages_after: number, bytes_after: number, bytes: number}} Break */
/** @typedef {{session: string, id: string}} Address */
/**
 * @typedef {{row: import("./common.mjs").Row, next: string | null, messages: number,
 *   request: string | null, raw: Preview | null, is_partial: boolean, may_hide_tools: boolean,
 *   response: {id: string, raw: Preview | null, messages: Message[], finish_reason: string | null} | null,
 *   tools: [string, Preview][] | null, parameters: [string, Preview][] | null}} Call
 */
/**
 * @typedef {{against: string, against_number: number, counts: Record<string, number>, total: number, items: Change[], next: number | null,
 *   verdict: {cache: string, cache_reason: string | null, cache_break: Break | null}}} Diff
 */

const ROLES = ["system", "user", "assistant", "tool"];
const MESSAGES = 20;
const CHANGES = 60;
const FRAMEWORK_VIEW = "This is the framework’s view, not the bytes that the provider received.";

/** @param {Preview} preview */
const text = (preview) => el("pre", {}, preview.text, preview.more > 0 && el("span.soft", {}, `… ${size(preview.more)} more`));

/** @param {Media} media */
const picture = ({ type, bytes, url }) => [url && el("img", { src: url, alt: "" }), el("span.soft", {}, `${type}, ${size(bytes)}`)];

/** A link that shows this view's texts in full, or short again. */
function wholeLink() {
  const { whole } = state();
  return el("a", { href: href({ ...state(), whole: whole ? undefined : true }), "data-focus": "whole" }, whole ? "Shorten" : "Show everything in full");
}

/** @param {Message} message @param {string} path @param {Element | false} action */
function messageCard({ role, blocks }, path, action = false) {
  const parts = blocks.map(({ kind, name, call_id, call_arguments: given, preview, media }) =>
    el(
      kind === "text" ? "div.block.prose" : "div.block",
      {},
      kind !== "text" && el("div.label", {}, kind.replaceAll("_", " "), " ", el("b", {}, name), given && `(${given.text}${given.more ? "…" : ""})`, " ", call_id),
      media ? picture(media) : text(preview),
    ),
  );
  const heading = el("div.bar", {}, el("span.badge", {}, role || "no role"), el("span.id.soft.end", {}, path));
  return el(`article.card.message.${ROLES.includes(role) ? role : ""}`, {}, heading, parts, action);
}

/** @param {Address} address @param {Item} item @returns {Element} */
function promptMessage(address, { index, path, message }) {
  const showAll = button("inline", "Show all", async () => {
    /** @type {{items: Item[]}} */
    const { items } = await load("messages", { ...address, from: index, limit: 1, whole: true });
    card.replaceWith(...items.map((item) => promptMessage(address, item)));
  });
  const card = messageCard(message, path, message.blocks.some(({ preview, media }) => (media ? !media.url : preview.more)) && showAll);
  card.classList.toggle("chosen", state().message === String(index));
  return card;
}

/** `items` from `from` on, with a button for each run of messages that is not loaded yet.
 * @param {Address} address @param {Item[]} items @param {number} from @param {number} to @returns {Element[]} */
function messageList(address, items, from, to) {
  const gap = (/** @type {number} */ start, /** @type {number} */ end) =>
    button("more", `Show earlier messages (${number(end - start)} hidden)`, async (self) => {
      /** @type {{items: Item[]}} */
      const page = await load("messages", { ...address, from: start });
      self.replaceWith(...messageList(address, page.items.filter(({ index }) => index < end), start, end));
    });
  const elements = [];
  for (const item of items) {
    if (item.index > from) elements.push(gap(from, item.index));
    elements.push(promptMessage(address, item));
    from = item.index + 1;
  }
  return from < to ? [...elements, gap(from, to)] : elements;
}

/** The first messages give the setting, and the newest are what a reader came for.
 * @param {Address} address @param {number} total */
async function firstShown(address, total) {
  const chosen = Math.min(Math.max(0, Math.trunc(Number(state().message ?? total)) || 0), total);
  const from = total <= 2 * MESSAGES ? 2 : Math.max(2, Math.min(chosen, total - MESSAGES));
  const parts = [{ from: 0, limit: 2 }, { from, limit: 2 * MESSAGES }];
  /** @type {{items: Item[]}[]} */
  const pages = await Promise.all(parts.map((part) => load("messages", { ...address, ...part, whole: state().whole })));
  return pages.flatMap((page) => page.items);
}

/** @param {Address} address @param {Call} call */
async function messagesTab(address, { messages: total, request, raw, response, row, is_partial }) {
  const items = await firstShown(address, total);
  const heading = el("h2", {}, "Request", total > 0 && el("span.soft", {}, ` · ${count(total, "message")}`));
  return [
    el("div.bar", {}, heading, el("span.end"), total > MESSAGES && jump("Go to message", (message) => ({ ...address, message }))),
    row.omitted && el("p.card.notice.trimmed", {}, `Not all there: ${row.omitted}.`),
    is_partial && el("p.card.soft", {}, "The provider holds the history before these messages."),
    ...messageList(address, items, 0, total),
    raw && el("div.card", {}, text(raw)),
    !request && el("p.card.soft", {}, "The request was not kept."),
    el("h2", {}, "Response", response?.finish_reason && el("span.soft", {}, ` · finish reason: ${response.finish_reason}`)),
    row.error && el("div.card.notice.error", {}, el("pre", {}, row.error)),
    ...(response?.messages ?? []).map((message) => messageCard(message, "")),
    response?.raw && el("div.card", {}, text(response.raw)),
    !response && el("p.card.soft", {}, "No response was kept."),
  ];
}

/** @param {Call} call */
function settingsTab({ tools, parameters, may_hide_tools }) {
  const lines = (parameters ?? []).map(([name, value]) => el("tr", {}, el("td.id", {}, name), el("td", {}, text(value))));
  return [
    el("h2", {}, "Parameters"),
    lines.length > 0 ? el("div.card.flush", {}, el("table", {}, el("tbody", {}, lines))) : el("p.card.soft", {}, "None."),
    el("h2", {}, "Tools"),
    ...(tools ?? []).map(([name, value]) => el("details.card", {}, el("summary.id", {}, name), text(value))),
    !tools?.length && el("p.card.soft", {}, may_hide_tools ? "Not known: what was kept does not show them." : "None."),
  ];
}

/** @param {Change} change */
function changeCard({ fate, path, title, lines }) {
  if (fate === "kept") return el("p.gap.soft", {}, `${title} unchanged`);
  const tone = (/** @type {string} */ sign) => (sign === "+" ? "added" : sign === "-" ? "dropped" : "");
  return el(
    `article.card.message.${fate}`,
    {},
    el("div.bar", {}, badge(fate), el("b", {}, title), el("span.id.soft.end", {}, path)),
    el("div.lines", {}, lines.map(({ sign, text }) => el(`pre.${tone(sign)}`, {}, `${sign} ${text}`))),
  );
}

/** @param {Address} address @param {Call} call */
async function diffTab(address, call) {
  const { against, whole } = state();
  /** @type {Diff | null} */
  const first = await load("diff", { ...address, against, whole, limit: CHANGES });
  const chooser = el("p.bar", {}, jump("Compare with call", (against) => ({ ...address, tab: "diff", against })));
  if (!first) return [chooser, el("p.card.soft", {}, "There is no earlier prompt to compare this one with.")];
  /** @type {() => Promise<Diff>} */
  const get = async () => {
    if (first.next !== null && first.items.length < rows(CHANGES)) Object.assign(first, await loadItems("diff", { ...address, against, whole }, rows(CHANGES)));
    return first;
  };
  const changes = await live(get, ({ items, next, total }) => [...items.map(changeCard), next !== null && more(CHANGES, total - items.length)]);
  return [chooser, verdictCard(address, first, call.row.view === "framework"), changes];
}

/** @param {Address} address @param {Diff} diff @param {boolean} isTraced */
function verdictCard(address, diff, isTraced) {
  const { cache, cache_break: found, cache_reason: reason } = diff.verdict;
  const { counts } = diff;
  const verdict = found
    ? [
        "The shared prefix ends at ",
        el("code", {}, found.path),
        found.offset > 0 && `, after ${count(found.offset, "character")}`,
        found.why && `: ${found.why}`,
        `. A provider’s cache misses from there on: ${count(found.messages_after, "message")}, ${size(found.bytes_after)} of ${size(found.bytes)}.`,
      ]
    : [reason ? `Whether a provider’s cache holds is unknown: ${reason}.` : "The earlier prompt is a prefix of this one, so a provider’s cache can hold."];
  const tally = ["kept", "dropped", "changed", "added"].map((fate) => `${number(counts[fate])} ${fate}`).join(", ");
  const earlier = el("a", { href: href({ ...address, id: diff.against }) }, `Call ${diff.against_number}`);
  const notice = isTraced && cache === "holds" && el("div.soft", {}, FRAMEWORK_VIEW);
  return el(`div.card.notice.${cache}`, {}, el("div", {}, verdict), el("div.soft", {}, "Since ", earlier, `: ${tally}.`), notice);
}

/** @param {string} session @param {string} id @param {string} what */
function download(session, id, what) {
  return button("", `Download ${what}`, async () => {
    const url = URL.createObjectURL(await (await request("bytes", { session, id })).blob());
    /** @type {HTMLElement} */ (el("a", { href: url, download: `${id.replace(/[^\w-]/g, "-")}.json` })).click();
    URL.revokeObjectURL(url);
  });
}

/** @param {string} session @param {string} id */
export async function callView(session, id) {
  const { tab = "messages", whole } = state();
  /** @type {Call} */
  const call = await load("call", { session, id, whole });
  const { row } = call;
  const address = { session, id: row.call };
  const content = tab === "settings" ? settingsTab(call) : await (tab === "diff" ? diffTab : messagesTab)(address, call);
  /** @type {(other: string | null, name: string, label: string) => Element | false} */
  const step = (other, name, label) => other !== null && el("a.step", { href: href({ session, id: other, tab }), "data-focus": name }, label);
  const tabs = Object.entries({ messages: "Messages", diff: "What changed", settings: "Tools and parameters" }).map(([name, label]) =>
    el("a", { href: href({ ...address, tab: name }), "data-focus": name, ...(name === tab && { "aria-current": "page" }) }, label),
  );
  return [
    el(
      "div.bar",
      {},
      el("h1", {}, `Call ${row.number}`),
      badge(row.relation),
      statusBadge(row.status),
      step(row.previous, "previous", "← Previous"),
      step(call.next, "next", "Next →"),
      row.summary_by && el("a", { href: href({ session, id: row.summary_by }) }, "The call that wrote its summary"),
      el("span.end"),
      call.request && download(session, call.request, "request"),
      call.response && download(session, call.response.id, "response"),
    ),
    figures({
      Stream: streamName(row),
      View: row.view === "framework" && el("span", { title: FRAMEWORK_VIEW }, "framework’s"),
      Model: row.model,
      Prompt: size(row.request_bytes),
      "Tokens in": number(row.input_tokens),
      Cached: number(row.cached_tokens),
      "Tokens out": number(row.output_tokens),
      Started: row.started && time(row.started),
      Took: row.started && row.ended && `${number(Date.parse(row.ended) - Date.parse(row.started))} ms`,
    }),
    el("nav.tabs", {}, tabs, el("span.end"), wholeLink()),
    ...content,
  ];
}
