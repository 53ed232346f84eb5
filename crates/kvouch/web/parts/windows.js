// Produced against consumed for each window, and the latency beneath it.

/** @import { AuditWindow, Scene } from "../shapes.js" */

import { svg } from "../dom.js";
import { amended, instant, period } from "../route.js";
import { rank, tone, windowWord, worst } from "../verdicts.js";
import { brief, clock, count, span } from "../words.js";
import { legend } from "./blocks.js";
import { hatching, Plot, unbroken } from "./plot.js";

/** The narrowest column that a mouse, and a finger, can hit. */
const NARROWEST_PIXELS = { mouse: 7, finger: 24 };
const AXIS_PIXELS = 64;

/**
 * @typedef {object} Column
 * @property {number} start
 * @property {number} end
 * @property {string} word
 * @property {number} logged
 * @property {number | null} produced
 * @property {number | null} consumed
 * @property {(number | null)[]} latency The median and the 99th percentile.
 */

/** Windows too narrow to be seen are drawn together, with the worst verdict and latency among them. @param {AuditWindow[]} windows @param {number} width */
function columns(windows, width) {
  const groups = [...Map.groupBy(windows, (one) => Math.floor(Date.parse(one.start) / width)).values()];
  return groups.map((own) => {
    const known = (/** @type {(one: AuditWindow) => number | null | undefined} */ read) =>
      own.map(read).filter((value) => typeof value === "number");
    const sum = (/** @type {number[]} */ values) => (values.length ? values.reduce((one, other) => one + other) : null);
    const most = (/** @type {number[]} */ values) => (values.length ? Math.max(...values) : null);
    return /** @type {Column} */ ({
      start: Date.parse(own[0].start),
      end: Date.parse(own[own.length - 1].end ?? ""),
      word: worst(own.map(windowWord), "unknown"),
      logged: sum(known((one) => one.logged)),
      produced: sum(known((one) => one.produced)),
      consumed: sum(known((one) => one.consumed)),
      latency: [most(known((one) => one.latency?.p50_seconds)), most(known((one) => one.latency?.p99_seconds))],
    });
  });
}

/** @param {Scene} scene @param {AuditWindow[]} windows @param {number | null} auditedUntil @param {string | null} group */
export function windowCharts(scene, windows, auditedUntil, group) {
  const { since, until } = period(scene.query, scene.now);
  const pixels = NARROWEST_PIXELS[matchMedia("(any-pointer: coarse), (max-width: 600px)").matches ? "finger" : "mouse"];
  const least = ((until - since) * pixels) / (scene.width - AXIS_PIXELS);
  const width = 15_000 * 2 ** Math.max(0, Math.ceil(Math.log2(least / 15_000)));
  const all = columns(windows, width);
  const frame = { width: scene.width, since, until };
  const most = Math.max(0, ...all.flatMap((one) => [one.logged, one.produced ?? 0, one.consumed ?? 0]));
  const counts = new Plot({ ...frame, height: 230, most });
  const draw = (/** @type {Column} */ { start, end, word, logged, produced, consumed }) => {
    const at = (/** @type {number} */ share) => start + share * (end - start);
    const label = `${clock(start, "second")}: ${word}; ${count(logged)} in the log, ${count(produced)} produced, ${count(consumed)} consumed`;
    const isChosen = Date.parse(scene.query.get("window") ?? "") === start;
    // Of hundreds of windows, the keyboard stops only at those that have something to show.
    const tabindex = rank(word) <= rank("unknown") || all.length <= 40 ? null : -1;
    // A column with few windows is narrower than its place, all of which leads to it.
    const place = Math.floor(start / width) * width;
    const href = amended({ group, window: instant(start), end: instant(end), finding: null });
    return svg(
      `a.window.${tone(word)}${isChosen ? ".chosen" : ""}`,
      { href, "aria-label": label, tabindex },
      svg("title", {}, label),
      svg("rect", { ...counts.column(place, place + width), fill: "transparent" }),
      svg("rect.ground", counts.column(start, end)),
      svg(produced === null ? "rect.logged" : "rect.produced", counts.column(at(0.08), at(0.5), produced ?? logged)),
      svg("rect.consumed", counts.column(at(0.5), at(0.92), consumed ?? 0)),
      svg("rect.veil", { ...counts.column(start, end), fill: tone(word) === "unknown" ? "url(#unknown)" : "none" }),
      svg(
        "text.sign",
        { x: counts.x(at(0.5)), y: counts.top - 6, "text-anchor": "middle" },
        { bad: "✕", neutral: "…" }[/** @type {string} */ (tone(word))] ?? "",
      ),
    );
  };
  const unaudited = Math.max(since, auditedUntil ?? since, all.at(-1)?.end ?? since);
  const rest = svg("rect.gap", {
    ...counts.column(unaudited, until),
    fill: unaudited < until ? "url(#unknown)" : "none",
  });

  const slowest = Math.max(0, ...all.map((one) => one.latency[1] ?? 0));
  const latency = new Plot({ ...frame, height: 140, most: slowest, least: 0.01 });
  const line = (/** @type {string} */ kind, /** @type {number} */ index) => {
    const samples = all.map((one) => ({
      at: (one.start + one.end) / 2,
      width: one.end - one.start,
      value: one.latency[index],
    }));
    return svg(`path.${kind}`, {
      d:
        unbroken(samples)
          .map((run) => latency.path(run))
          .join("") || null,
    });
  };
  return [
    counts.draw(
      "Produced and consumed records in each window",
      brief,
      hatching("unknown"),
      rest,
      svg("g", {}, all.map(draw)),
    ),
    legend([
      ["produced", "produced"],
      ["logged", "in the log, with no producer's receipt"],
      ["consumed", "consumed"],
      ["failing", "✕ violated"],
      ["blind", "unknown"],
      ["none", "… pending"],
    ]),
    latency.draw(
      "Latency in each window",
      (seconds) =>
        span(seconds)
          .split(" ")
          .slice(0, seconds % 60 && seconds > 60 ? 4 : 2)
          .join(""),
      line("line", 0),
      line("tail", 1),
    ),
    legend([
      ["line", "median latency"],
      ["tail", "99th percentile"],
    ]),
  ];
}
