// One call: its messages, its answer, what changed, and its exact bytes.

import { FRAMEWORK_VIEW, badge, button, callName, count, el, figures, href, load, number, paged, request, short, size, statusBadge, streamName, time } from "./common.mjs";

/** @typedef {{text: string, more: number}} Preview */
/** @typedef {{role: string, blocks: {kind: string, name: string, call_id: string, call_arguments: Preview | null, preview: Preview}[]}} Message */
/** @typedef {{index: number, path: string, message: Message}} Item */
/** @typedef {{fate: string, path: string, title: string, lines: {sign: string, text: string}[]}} Change */
/** @typedef {{path: string, offset: number, why: string | null, messages_after: number, bytes_after: number, bytes: number}} Break */
/** @typedef {{session: string, id: string}} Address */
/**
 * @typedef {{row: import("./common.mjs").Row, next: string | null, total: number, items: Item[],
 *   request: string | null, raw: Preview | null, is_partial: boolean, may_hide_tools: boolean,
 *   response: {id: string, raw: Preview | null, messages: Message[], finish_reason: string | null} | null,
 *   tools: [string, Preview][] | null, parameters: [string, Preview][] | null}} Call
 */
/**
 * @typedef {{against: string, counts: Record<string, number>, total: number, items: Change[],
 *   verdict: {cache: string, cache_reason: string | null, cache_break: Break | null}}} Diff
 */

const ROLES = ["system", "user", "assistant", "tool"];

/** @param {Preview} preview */
const text = ({ text, more }) => el("pre", {}, text, more > 0 && el("span.soft", {}, `… ${size(more)} more`));

/** @param {Message} message @param {string} path @param {Element | false} action */
function messageCard({ role, blocks }, path, action = false) {
  const parts = blocks.map(({ kind, name, call_id, call_arguments: given, preview }) =>
    el(
      kind === "text" ? "div.block.prose" : "div.block",
      {},
      kind !== "text" && el("div.label", {}, kind.replaceAll("_", " "), " ", el("b", {}, name), given && `(${given.text}${given.more ? "…" : ""})`, " ", call_id),
      text(preview),
    ),
  );
  const heading = el("div.bar", {}, el("span.badge", {}, role || "no role"), el("span.id.soft.end", {}, path));
  return el(`article.card.message.${ROLES.includes(role) ? role : ""}`, {}, heading, parts, action);
}

/** @param {Address} address @param {Item} item @returns {Element} */
function promptMessage(address, { index, path, message }) {
  const showAll = button("inline", "Show all", async () => {
    /** @type {{items: Item[]}} */
    const { items } = await load("call", { ...address, from: index, whole: true });
    card.replaceWith(...items.map((item) => promptMessage(address, item)));
  });
  const card = messageCard(message, path, message.blocks.some(({ preview }) => preview.more) && showAll);
  return card;
}

/** `items` from `from` on, with a button for each run of messages that is not loaded yet.
 * @param {Address} address @param {Item[]} items @param {number} from @param {number} to @returns {Element[]} */
function messageList(address, items, from, to) {
  const gap = (/** @type {number} */ start, /** @type {number} */ end) =>
    button("more", `Show earlier messages (${number(end - start)} hidden)`, async (self) => {
      /** @type {{items: Item[]}} */
      const page = await load("call", { ...address, from: start });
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

/** @param {Address} address @param {Call} call */
function messagesTab(address, { items, total, request, raw, response, row, is_partial }) {
  return [
    el("h2", {}, "Request", total > 0 && el("span.soft", {}, ` · ${count(total, "message")}`)),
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
  const rows = (parameters ?? []).map(([name, value]) => el("tr", {}, el("td.id", {}, name), el("td", {}, text(value))));
  return [
    el("h2", {}, "Parameters"),
    rows.length > 0 ? el("div.card.flush", {}, el("table", {}, el("tbody", {}, rows))) : el("p.card.soft", {}, "None."),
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

/** @param {Address} address @param {string | undefined} against */
async function diffTab(address, against) {
  /** @type {(from: number) => Promise<Diff>} */
  const page = (from) => load("diff", { ...address, against, from });
  /** @type {Diff | null} */
  const diff = await page(0);
  if (!diff) return [el("p.card.soft", {}, "There is no earlier prompt to compare this one with.")];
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
  const earlier = el("a", { href: href({ ...address, id: diff.against }) }, `call ${short(diff.against)}`);
  const list = el("div");
  return [
    el(`div.card.notice.${cache}`, {}, el("div", {}, verdict), el("div.soft", {}, "Since ", earlier, `: ${tally}.`)),
    list,
    paged(list, diff, page, changeCard),
  ];
}

/** @param {string} session @param {string} id @param {string} what */
function download(session, id, what) {
  return button("", `Download ${what}`, async () => {
    const url = URL.createObjectURL(await (await request("bytes", { session, id })).blob());
    /** @type {HTMLElement} */ (el("a", { href: url, download: `${id.replace(/[^\w-]/g, "-")}.json` })).click();
    URL.revokeObjectURL(url);
  });
}

/** @param {string} session @param {string} id @param {string | undefined} tab @param {string | undefined} against */
export async function callView(session, id, tab = "messages", against = undefined) {
  const address = { session, id };
  /** @type {[Call, import("./common.mjs").Child[] | false]} */
  const [call, diff] = await Promise.all([load("call", address), tab === "diff" && diffTab(address, against)]);
  const { row } = call;
  const step = (/** @type {string | null} */ other, /** @type {string} */ label) => other && el("a", { href: href({ session, id: other, tab }) }, label);
  const tabs = Object.entries({ messages: "Messages", diff: "What changed", settings: "Tools and parameters" }).map(([name, label]) =>
    el("a", { href: href({ ...address, tab: name }), ...(name === tab && { "aria-current": "page" }) }, label),
  );
  return [
    el(
      "div.bar",
      {},
      el("h1", {}, callName(row)),
      badge(row.relation),
      statusBadge(row.status),
      step(row.previous, "← Previous"),
      step(call.next, "Next →"),
      row.summary_by && el("a", { href: href({ session, id: row.summary_by }) }, "The call that wrote its summary"),
      el("span.end"),
      call.request && download(session, call.request, "request"),
      call.response && download(session, call.response.id, "response"),
    ),
    figures({
      Stream: streamName(row),
      Model: row.model,
      Prompt: size(row.request_bytes),
      "Tokens in": number(row.input_tokens),
      Cached: number(row.cached_tokens),
      "Tokens out": number(row.output_tokens),
      Started: row.started && time(row.started),
      Took: row.started && row.ended && `${number(Date.parse(row.ended) - Date.parse(row.started))} ms`,
    }),
    el("nav.tabs", {}, tabs),
    ...(diff || (tab === "settings" ? settingsTab(call) : messagesTab(address, call))),
    row.view === "framework" && el("p.soft", {}, FRAMEWORK_VIEW),
  ];
}
