// What every view needs. Stored text only ever becomes a text node, never markup.

/** @typedef {Node | string | number | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Query */
/** @typedef {{session: string, calls: number, wire: number, landed: number, active: string,
 *   input_tokens: number | null, cached_tokens: number | null, output_tokens: number | null,
 *   status: string, error: string | null, failed_run: string | null, failed_run_name: string | null}} Summary */
/**
 * @typedef {object} Row One line of `bodycut history --json`.
 * @property {string} call
 * @property {number} number
 * @property {string} stream
 * @property {number} depth
 * @property {string} relation
 * @property {string | null} previous
 * @property {string | null} summary_by
 * @property {number} kept
 * @property {number} dropped
 * @property {number} changed
 * @property {number} added
 * @property {number | null} request_bytes
 * @property {string} view
 * @property {string} cache
 * @property {string | null} started
 * @property {string | null} ended
 * @property {string} model
 * @property {string} status
 * @property {string | null} error
 * @property {string | null} omitted
 * @property {string | null} tool
 * @property {number | null} input_tokens
 * @property {number | null} output_tokens
 * @property {number | null} cached_tokens
 */

const SVG_TAGS = new Set(["svg", "path", "line", "circle", "rect", "text", "title", "svg:a"]);

/**
 * @param {string} selector a tag and its classes, like `td.number`
 * @param {Record<string, string | number>} attributes
 * @param {...(Child | Child[])} children
 * @returns {Element}
 */
export function el(selector, attributes = {}, ...children) {
  const [tag = "", ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.replace("svg:", ""))
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children.flat()) {
    if (child || child === 0) element.append(child instanceof Node ? child : String(child));
  }
  return element;
}

/** @param {Query} query */
export function encode(query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
}

/** The address of another view. @param {Query} query */
export const href = (query) => `#${encode(query)}`;

/** A button that shows its action's failure in its own place.
 * @param {string} classes @param {string} label @param {(button: Element) => Promise<void>} action */
export function button(classes, label, action) {
  const element = el(`button.${classes}`, { type: "button" }, label);
  element.addEventListener("click", async () => {
    element.setAttribute("disabled", "");
    await action(element).catch((/** @type {Error} */ error) => (element.textContent = error.message));
    element.removeAttribute("disabled");
  });
  return element;
}

/** @param {string[]} headings those of numbers start with `>` @param {Element} body */
export function table(headings, body) {
  const cells = headings.map((text) => el(text.startsWith(">") ? "th.number" : "th", {}, text.replace(">", "")));
  return el("div.card.flush", {}, el("table", {}, el("thead", {}, el("tr", {}, cells)), body));
}

/** @param {Record<string, Child>} values those that are missing are left out */
export function figures(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return el("dl.figures", {}, given.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))));
}

/** @param {string} word one of our own, which also names its colour */
export const badge = (word) => el(`span.badge.${word}`, {}, word);

/** @param {number | null | undefined} value */
export const number = (value) => value?.toLocaleString("en") ?? "";

/** @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number | null} bytes */
export function size(bytes) {
  if (bytes === null) return "";
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const value = bytes / 1024 ** power;
  return `${Number(value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {{wire: number, landed: number}} sizes */
export function saved({ wire, landed }) {
  return wire > landed ? `${(Math.floor(10000 * (1 - landed / wire)) / 100).toFixed(2)}%` : "0%";
}

/** @param {string} iso */
export const time = (iso) => new Date(iso).toLocaleString("sv");

/** The end of a long id, which is where ids differ. @param {string} id */
const short = (id) => (id.length > 16 ? `…${id.slice(-8)}` : id);

/** A name as people write it. What could hide or reorder text stays escaped. @param {string} name */
export const plain = (name) => name.replace(/%(20|25|2D)/g, decodeURIComponent);

/** @param {Row} row */
export function streamName({ stream, tool, view }) {
  if (view !== "framework") return short(stream);
  return stream.startsWith("tool:") ? `tool ${tool}` : stream.split(":")[0];
}

/** A badge for a status that a reader should notice. @param {string} status */
export const statusBadge = (status) => ["error", "failed", "running"].includes(status) && badge(status);
