// A backlog over time, and its projected drain against the deadline.

/** @import { Lag, Point, Scene } from "../shapes.js" */

import { svg } from "../dom.js";
import { period } from "../route.js";
import { brief, clock, count, span } from "../words.js";
import { legend } from "./blocks.js";
import { hatching, Plot, unbroken } from "./plot.js";

/** @param {Scene} scene @param {Lag} lag @param {Point[]} points */
export function backlogChart(scene, lag, points) {
  const { since, until, isLive } = period(scene.query, scene.now);
  const [seen, waiting] = [Date.parse(lag.observed_at), lag.partial ? null : lag.total_lag];
  const samples = points.map((one) => ({
    at: Date.parse(one.at),
    width: 1000 * one.width_seconds,
    value: one.total_lag,
  }));
  if (isLive && !(seen <= (samples.at(-1)?.at ?? 0)))
    samples.push({ at: seen, width: samples.at(-1)?.width ?? 0, value: waiting });
  const runs = unbroken(samples);

  const after = (/** @type {number | null} */ seconds) => (isLive && seconds !== null ? seen + 1000 * seconds : null);
  const [deadline, done] = [after(lag.remaining_budget_seconds), waiting ? after(lag.drain_eta_seconds) : null];
  // The future gets at most as much room as the past.
  const ahead = Math.min(until - since, 1.15 * Math.max(0, (deadline ?? 0) - until, (done ?? 0) - until));
  const most = samples.reduce((most, one) => Math.max(most, one.value ?? 0), 0);
  const plot = new Plot({ width: scene.width, height: 250, since, until: until + ahead, most });

  const edges = [since, ...runs.flatMap((run) => [run[0][0], run[run.length - 1][0]]), until];
  const usual = 1.9 * Math.max(15_000, samples.at(-1)?.width ?? 0);
  const gaps = edges.flatMap((from, index) => {
    const [to, isBetween] = [edges[index + 1], index > 0 && index < edges.length - 2];
    return index % 2 === 0 && (isBetween || to - from > usual)
      ? [svg("rect.gap", { ...plot.column(from, to), fill: "url(#unseen)" })]
      : [];
  });
  const lines = runs.map((run) => [
    svg("path.area", { d: `${plot.path(run)}V${plot.bottom}H${plot.x(run[0][0])}Z` }),
    svg("path.line", { d: plot.path(run) }),
  ]);

  const drain = () => {
    if (!waiting || !isLive || (done === null && lag.status !== "stalled")) return null;
    const end = Math.min(done ?? plot.until, plot.until);
    const remaining = done === null ? waiting : (waiting * (done - end)) / Math.max(1, done - seen);
    return svg(`path.drain${lag.verdict === "at_risk" ? ".bad" : ""}`, {
      d: plot.path([
        [seen, waiting],
        [end, remaining],
      ]),
    });
  };
  const name = (/** @type {string} */ what, /** @type {number} */ at) =>
    `${what} ${at > plot.until ? `in ${span((at - scene.now) / 1000)} →` : clock(at, clock(at, "date") === clock(scene.now, "date") ? "second" : "day")}`;
  const marks = [
    deadline !== null && [
      deadline < plot.until && svg("rect.too-late", plot.column(deadline, plot.until)),
      plot.mark("deadline", deadline, name("deadline", deadline)),
    ],
    done !== null && plot.mark("done", done, name("done", done), 1),
  ];
  const label = `The backlog over time. ${count(waiting)} wait now, and the most were ${count(most)}.`;
  return [
    plot.draw(label, brief, hatching("unseen"), svg("g", {}, gaps), svg("g", {}, lines), svg("g", {}, drain(), marks)),
    legend([
      ["line", "waiting records"],
      ["drain", "projected drain of those that wait now"],
      ["deadline", "the most urgent record's deadline"],
      ["blind", "not observed"],
    ]),
  ];
}
