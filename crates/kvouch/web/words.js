// Numbers, spans and instants as people read them. What is unknown is a dash, and never a zero.

/** @import { Range } from "./shapes.js" */

import { here } from "./route.js";

export const DASH = "–";

/** @type {[number, string][]} */
const UNITS = [
  [86_400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const BRIEF = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number | null | undefined} number */
export function count(number) {
  return typeof number === "number" ? WHOLE.format(number) : DASH;
}

/** @param {number | null} number */
export function brief(number) {
  return number === null ? DASH : BRIEF.format(number);
}

/** @param {number} number @param {string} noun */
export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number | null | undefined} seconds */
export function span(seconds) {
  if (typeof seconds !== "number") return DASH;
  const size = Math.abs(seconds);
  if (size > 0 && size < 1) return `${Math.max(1, Math.round(size * 1000))} ms`;
  const whole = Math.round(size);
  const index = UNITS.findIndex(([unit]) => whole >= unit);
  if (index < 0) return "0 s";
  const [[unit, name], small] = [UNITS[index], UNITS[index + 1]];
  const rest = small && Math.floor((whole % unit) / small[0]);
  return `${count(Math.floor(whole / unit))} ${name}${rest ? ` ${rest} ${small[1]}` : ""}`;
}

/** One of the API's words. @param {string} word */
export function plain(word) {
  return word.replaceAll("_", " ").toLowerCase();
}

/** Whether each word of a search is in a name, whatever the case and accents. @param {string} search @param {string} name */
export function fits(search, name) {
  const [words, text] = [search, name].map((one) => one.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase());
  return words.split(/\s+/).every((word) => text.includes(word));
}

/** @param {Range} range */
export function offsets({ from, to }) {
  return from === to ? String(from) : `${from}–${to}`;
}

export function localZone() {
  return Intl.DateTimeFormat().resolvedOptions().timeZone;
}

export function zone() {
  return here().query.get("zone") === "UTC" ? "UTC" : localZone();
}

/** @type {Record<string, Intl.DateTimeFormatOptions>} */
const STYLES = {
  minute: { hour: "2-digit", minute: "2-digit" },
  second: { hour: "2-digit", minute: "2-digit", second: "2-digit" },
  date: { year: "numeric", month: "short", day: "numeric" },
  day: { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" },
  whole: {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    timeZoneName: "short",
  },
};
/** @type {Map<string, Intl.DateTimeFormat>} */
const formats = new Map();

/** @param {string | number | null} at @param {"minute" | "second" | "date" | "day" | "whole"} style */
export function clock(at, style = "whole") {
  const key = `${zone()} ${style}`;
  const format = formats.get(key) ?? new Intl.DateTimeFormat("en-GB", { ...STYLES[style], timeZone: zone() });
  formats.set(key, format);
  return at === null ? DASH : format.format(new Date(at));
}

/** A command that a shell reads as these very words. @param {(string | null | undefined | false)[]} words */
export function shell(words) {
  const quoted = (/** @type {string} */ word) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return words
    .filter((word) => typeof word === "string")
    .map(quoted)
    .join(" ");
}
