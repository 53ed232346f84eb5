// Whether the tables that are written from a topic are right: what is wrong, since when, and how to repair it.

/** @import { Scene, View, WatchedTable } from "../shapes.js" */

import { all } from "../api.js";
import { h, svg } from "../dom.js";
import { blank, card, command, figures, legend, note, table, verdict } from "../parts/blocks.js";
import { Plot } from "../parts/plot.js";
import { period } from "../route.js";
import { commands, rank, tableAdvice, wrongRows } from "../verdicts.js";
import { brief, clock, count, plain } from "../words.js";

/** Each kind of finding, with the class of `figures.css` that paints it. */
const KINDS = [
  ["missing", "failed_final"],
  ["different", "quarantined"],
  ["stale", "updated"],
  ["unexpected", "duplicate_suppressed"],
  ["repeated", "skipped"],
];

/** The kinds are stacked. @param {Scene} scene @param {WatchedTable} one */
function chart(scene, { history }) {
  const { since, until } = period(scene.query, scene.now);
  const spans = history
    .map(({ at, wrong }, index) => ({
      from: Date.parse(at),
      to: index + 1 < history.length ? Date.parse(history[index + 1].at) : until,
      wrong,
    }))
    .filter(({ from, to }) => to > since && from <= until);
  const most = Math.max(0, ...spans.map(wrongRows));
  const plot = new Plot({ width: scene.width, height: 200, since, until, most });
  const bars = spans.flatMap((span) => {
    let height = wrongRows(span);
    return KINDS.filter(([kind]) => span.wrong[kind] > 0).map(([kind, paint]) => {
      const column = plot.column(span.from, span.to, height);
      height -= span.wrong[kind];
      return svg(`rect.part.${paint}`, column);
    });
  });
  const seen = KINDS.filter(([kind]) => spans.some((span) => span.wrong[kind] > 0));
  return [
    plot.draw(`Wrong rows over time. The most were ${count(most)}.`, brief, svg("g", {}, bars)),
    legend(seen.map(([kind, paint]) => [paint, kind])),
  ];
}

/** @param {string} title @param {Record<string, number>} counts */
function breakdown(title, counts) {
  const rows = Object.entries(counts).toSorted(([, one], [, other]) => other - one);
  return (
    rows.length > 0 &&
    table(
      [title, ">Rows"],
      rows.map(([name, number]) => [name, count(number)]),
    )
  );
}

/** @param {Scene} scene @param {WatchedTable} one */
function section(scene, one) {
  const sides = [one.topic, one.table ?? "a query"];
  const about = {
    word: one.verdict,
    kind: `Check ${one.check} · cluster ${one.cluster}`,
    name: (one.truth === "table" ? sides.toReversed() : sides).join(" → "),
    reason: one.reason,
    advice: tableAdvice(one),
    gaps: one.not_covered,
    command: commands.reconcile(scene, one),
  };
  const facts = figures([
    ["Keys", count(one.keys)],
    ["Last full pass", clock(one.full_pass_at, "day")],
    ["New records looked up", clock(one.looked_up_at, "second")],
  ]);
  const isWrong = one.verdict === "different";
  return [
    verdict(about, isWrong && one.problem && h("p.banner.unknown", {}, `It can't run just now: ${one.problem}`), facts),
    card("Wrong rows", chart(scene, one), breakdown("Kind", one.wrong), breakdown("Column", one.columns)),
    h(
      "div",
      {},
      isWrong &&
        one.truth === "topic" &&
        card(
          "Repair",
          note("Mend the consumer first. This finds the records that mend these rows, and sends nothing yet."),
          command(commands.repair(scene, one)),
        ),
    ),
  ];
}

/** @type {View} */
export async function tables(query) {
  const fits = (/** @type {WatchedTable} */ one) =>
    one.topic === query.get("topic") && (query.get("group") ?? one.group_id) === one.group_id;
  /** @type {WatchedTable[]} */
  const watched = await all("tables", { cluster: query.get("cluster") });
  const own = watched.filter(fits).sort((one, other) => rank(one.verdict) - rank(other.verdict));
  if (own.length === 0) {
    const advice = ["Give it one under ", h("code", {}, "checks"), " in the server's config."];
    return () => ({ title: "Not checked", content: blank("This topic has no check of a table", advice) });
  }
  return (scene) => ({
    title: `${own[0].topic}: ${plain(own[0].verdict)}`,
    content: own.flatMap((one) => section(scene, one)),
  });
}
