// Asks the server. Every address is relative, so that the page works under any path.

/** @import { Listing } from "./shapes.js" */

const TOKEN = "kvouch-token";
const PATIENCE_MILLIS = 20_000;
/** The most items that the server gives in one answer. */
export const MOST_ITEMS = 1000;

/** The server has answered, and said no. */
export class Refusal extends Error {}

/** The token is kept for this tab alone, and never put in an address. @param {string | null} token */
export function keepToken(token) {
  if (token) sessionStorage.setItem(TOKEN, token);
  else sessionStorage.removeItem(TOKEN);
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {string} route @param {Record<string, string | number | null | undefined>} query */
export async function fetchText(route, query = {}) {
  const url = new URL(`api/v1/${route}`, document.baseURI);
  for (const [name, value] of Object.entries(query)) {
    if (value || value === 0) url.searchParams.set(name, String(value));
  }
  const token = sessionStorage.getItem(TOKEN);
  /** @type {Record<string, string>} */
  const headers = token ? { Authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}` } : {};
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(PATIENCE_MILLIS) });
  const text = await response.text();
  if (response.ok) return text;
  // A proxy's own error page is no answer of the server's.
  if (!response.headers.get("content-type")?.includes("json")) throw new Error(`HTTP ${response.status}`);
  throw new Refusal(JSON.parse(text).error);
}

/** @param {string} route @param {Record<string, string | number | null | undefined>} query */
export async function ask(route, query = {}) {
  return JSON.parse(await fetchText(route, query));
}

/**
 * Every page of a list, since a list that is cut short could hide trouble. Not for a list that grows with a whole
 * cluster's groups or partitions.
 * @template T @param {string} route @param {Record<string, string | number | null | undefined>} query
 * @returns {Promise<T[]>}
 */
export async function all(route, query = {}) {
  const items = [];
  let cursor = null;
  do {
    /** @type {Listing<T>} */
    const page = await ask(route, { ...query, limit: MOST_ITEMS, cursor });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}
