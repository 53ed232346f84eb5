// Where the reader is. All of it is in the address after `#`, so that a link shows the same to the next person.

/** The parameters that follow the reader from view to view. */
const KEPT = ["q", "only", "range", "until", "zone"];

/** @type {Record<string, number>} */
export const RANGES = { "5m": 300, "15m": 900, "1h": 3600, "6h": 21_600, "24h": 86_400, "7d": 604_800 };

export function here() {
  const [path, ...rest] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, query: new URLSearchParams(rest.join("?")) };
}

/** @typedef {Record<string, string | number | null | undefined>} Changes */

/** @param {string} path @param {URLSearchParams} query @param {Changes} changes */
function address(path, query, changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value || value === 0) query.set(name, String(value));
    else query.delete(name);
  }
  return `#/${path}${query.size ? `?${query}` : ""}`;
}

/** To another view. @param {string} path @param {Changes} subject */
export function link(path, subject = {}) {
  const kept = [...here().query].filter(([name]) => KEPT.includes(name));
  return address(path, new URLSearchParams(kept), subject);
}

/** To this view, changed. @param {Changes} changes */
export function amended(changes) {
  const { path, query } = here();
  return address(path, query, changes);
}

/** In milliseconds. @param {URLSearchParams} query @param {number} now */
export function period(query, now) {
  const name = Object.keys(RANGES).find((known) => known === query.get("range")) ?? "1h";
  const pinned = Date.parse(query.get("until") ?? "");
  const until = Number.isNaN(pinned) ? now : pinned;
  return { name, since: until - RANGES[name] * 1000, until, isLive: Number.isNaN(pinned) };
}

/** @param {number} millis */
export function instant(millis) {
  return new Date(Math.round(millis)).toISOString();
}

/** To where an alert's `page` leads. @param {{page: string}} alert */
export function alertLink({ page }) {
  const [path, query] = page.replace(/^#\/?/, "").split("?");
  return link(path, Object.fromEntries(new URLSearchParams(query)));
}
