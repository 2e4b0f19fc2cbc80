// Inputs and buttons that are tied to the view's address.

import { el, href, number } from "./common.mjs";
import { change, state } from "./data.mjs";

/** @param {string} key @param {string} label @param {string} type */
export function field(key, label, type = "search") {
  const input = /** @type {HTMLInputElement} */ (el("input", { type, placeholder: label, "aria-label": label, value: state()[key] ?? "" }));
  input.checked = state()[key] === "true";
  let timer = 0;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    const value = type === "checkbox" ? input.checked : input.value;
    timer = window.setTimeout(() => input.isConnected && change({ [key]: value || undefined, rows: undefined }), 150);
  });
  return type === "search" ? input : el("label.soft", {}, label, " ", input);
}

/** @param {string} key @param {string} label @param {Record<string, string>} options */
export function choice(key, label, options) {
  const each = Object.entries(options).map(([value, text]) => el("option", { value, ...(state()[key] === value && { selected: "" }) }, text));
  const select = /** @type {HTMLSelectElement} */ (el("select", { "aria-label": label }, each));
  select.addEventListener("change", () => change({ [key]: select.value, rows: undefined }));
  return select;
}

/** A field that leads to another view on Enter.
 * @param {string} label @param {(text: string) => import("./common.mjs").Query} target */
export function jump(label, target) {
  const input = /** @type {HTMLInputElement} */ (el("input", { placeholder: label, "aria-label": label, required: "", size: label.length }));
  const form = el("form", {}, input);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = href(target(input.value.trim().replace(/^call\s+|,/gi, "")));
  });
  return form;
}

/** How many rows a list should show. @param {number} step */
export const rows = (step) => Number(state().rows) || step;

/** @param {number} step @param {number} [left] */
export function more(step, left) {
  const button = el("button.more", { type: "button", "data-focus": "more" }, "Show more", left && ` (${number(left)} left)`);
  button.addEventListener("click", () => change({ rows: rows(step) + step }));
  return button;
}
