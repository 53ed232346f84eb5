// The pieces that every view is made of.

/** @import { Child } from "../dom.js" */
/** @import { Finding, Gap } from "../shapes.js" */

import { h } from "../dom.js";
import { amended } from "../route.js";
import { tone } from "../verdicts.js";
import { count, DASH, offsets, plain, span } from "../words.js";

const ROWS = 25;
const SIGNS = { bad: "✕", unknown: "?", warn: "!", neutral: "•", good: "✓" };

/** While the server is silent, no verdict on the page is known to hold. */
export const trust = { isCurrent: true };

/** A status as a word, a sign and a colour. @param {string} word @param {string} [label] */
export function badge(word, label = plain(word)) {
  const shade = trust.isCurrent ? tone(word) : "unknown";
  const sign = h("span", { "aria-hidden": "true" }, SIGNS[shade]);
  return h(`span.badge.${shade}`, {}, sign, trust.isCurrent ? label : `was ${label}`);
}

/** @param {string} text */
export function command(text) {
  return h(
    "div.command",
    {},
    h("code", { tabindex: 0 }, text),
    h("button", { type: "button", "data-copy": text, "aria-label": `Copy ${text}` }, "Copy"),
  );
}

/** @param {string} title @param {Child[]} content */
export function card(title, ...content) {
  return h("section.card", {}, h("h2", {}, title), content);
}

/** @param {Child[]} text */
export function note(...text) {
  return h("p.note", {}, text);
}

/** @param {number | null} seconds */
export function left(seconds) {
  if (seconds === null) return DASH;
  return seconds < 0 ? `${span(Math.ceil(-seconds))} late` : span(Math.floor(seconds));
}

/** @param {[string, Child][]} pairs */
export function figures(pairs) {
  return h(
    "dl.figures",
    {},
    pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** @param {Gap[]} gaps */
function notCovered(gaps) {
  const details = [...new Set(gaps.map((gap) => gap.detail))];
  return details.length > 0 && h("p.note.gaps", {}, h("strong", {}, "Not covered: "), `${details.join("; ")}.`);
}

/**
 * The top of a view: its verdict, why, what to do, and the command that says the same.
 * @param {{word: string, label?: string, kind: string, name: Child, reason: Child, advice?: string | null, gaps?: Gap[], command: string}} about
 * @param {Child[]} more
 */
export function verdict(about, ...more) {
  return h(
    `section.card.verdict.${tone(about.word)}`,
    {},
    h("p.kind", {}, about.kind),
    h("div.headline", {}, h("h1", {}, about.name), badge(about.word, about.label)),
    h("p.reason", {}, about.reason),
    about.advice && h("p.advice", {}, h("strong", {}, "What to do: "), about.advice),
    more,
    notCovered(about.gaps ?? []),
    command(about.command),
  );
}

/** @param {string} title @param {Child[]} text */
export function blank(title, ...text) {
  return h("section.card.blank", {}, h("h1", {}, title), note(text));
}

/** How many rows the address asks for. @param {URLSearchParams} query @param {string} name Of the parameter. */
export function rowsWanted(query, name, usual = ROWS) {
  return Math.max(usual, Math.floor(Number(query.get(name))) || 0);
}

/**
 * Says how much of a list is left out, with a link to more.
 * @param {number} shown @param {number} total @param {string} name Of the parameter that says how many are shown.
 * @param {number} most The most rows that can be shown.
 */
export function moreNote(shown, total, name, most = total) {
  const href = amended({ [name]: Math.min(shown * 4, most) });
  const more = shown < most ? h("a", { href }, "Show more") : "Search to find the others.";
  return total > shown && note(`${count(shown)} of ${count(total)} are shown. `, more);
}

/**
 * The first of many items, and a link to more.
 * @template T @param {T[]} items @param {URLSearchParams} query @param {string} name Of the parameter that says how many.
 * @returns {[T[], Child]}
 */
export function some(items, query, name, usual = ROWS) {
  const shown = items.slice(0, rowsWanted(query, name, usual));
  return [shown, moreNote(shown.length, items.length, name)];
}

/**
 * A heading that starts with `>` is that of a column of figures. On a phone each row becomes a block.
 * @param {string[]} headings @param {Child[][]} rows
 */
export function table(headings, rows) {
  const names = headings.map((heading) => heading.replace(/^>/, ""));
  const kind = (/** @type {number} */ column) => (headings[column].startsWith(">") ? ".figure" : "");
  return h(
    "table",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        names.map((name, column) => h(`th${kind(column)}`, { scope: "col" }, name)),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map((row) =>
        h(
          "tr",
          {},
          row.map((cell, column) => h(`td${kind(column)}`, { "data-name": names[column] }, cell)),
        ),
      ),
    ),
  );
}

/** @type {Record<string, string>} */
const MILD = { pending: "pending", unknown: "unknown", redelivered: "reported" };

/** @param {Finding[]} all @param {(finding: Finding) => string | null} linkOf */
export function findings(all, linkOf = () => null) {
  const row = (/** @type {Finding} */ one) => [
    badge(MILD[one.kind] ?? "violated", one.kind),
    one.partition,
    linkOf(one) ? h("a", { href: linkOf(one) }, offsets(one)) : offsets(one),
    count(one.count),
    [one.group_id && h("strong", {}, `${one.group_id}: `), one.reason],
  ];
  return table(["Finding", ">Partition", ">Offsets", ">Records", "Why"], all.map(row));
}

/** @param {string} name Of the parameter. @param {string} label @param {[string, string][]} options @param {string | null} chosen */
export function choice(name, label, options, chosen) {
  const each = options.map(([value, text]) => h("option", { value, selected: value === (chosen ?? "") }, text));
  return h("select", { name, "aria-label": label }, each);
}

/** @param {[string, string][]} entries Each a class of `figures.css`, and what it stands for. */
export function legend(entries) {
  return h(
    "ul.legend",
    {},
    entries.map(([kind, text]) => h("li", {}, h(`span.swatch.${kind}`), text)),
  );
}
