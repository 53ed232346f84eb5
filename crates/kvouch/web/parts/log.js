// A partition's four offsets, and each follower, on one bar.

/** @import { Partition } from "../shapes.js" */

import { svg } from "../dom.js";
import { isFlowing } from "../verdicts.js";
import { count } from "../words.js";
import { legend, note } from "./blocks.js";

const [ROW, THICKNESS, EDGE] = [20, 30, 8];
/** What is hidden is a sliver of most logs. So the start of a long one gets this share, and the rest is to scale. */
const FOLDED_SHARE = 0.3;
/** The same where nothing is held back, and the rest is merely on its way. */
const CALM_SHARE = 0.92;

/** @type {Record<string, string>} */
const MEANINGS = {
  visible: "visible to all",
  passing: "just written, and on its way",
  uncommitted: "hidden from read_committed by an open transaction",
  unreplicated: "not replicated, and hidden from all",
};

/** Null where its offsets are unknown. @param {number} width @param {Partition} log */
export function logBar(width, log) {
  const { log_start: start, last_stable: stable, high_watermark: watermark } = log;
  if (start === null || stable === null || watermark === null) return null;
  const end = log.log_end ?? watermark;
  const followers = log.replicas.filter((one) => one.broker !== log.leader);
  const tail = Math.max(start, Math.min(stable, ...followers.map((one) => one.log_end ?? end)));
  const isCalm = log.verdict === "ok";
  const cut = isCalm ? CALM_SHARE : FOLDED_SHARE;
  const isFolded = tail < end && (tail - start) / (end - start) > cut;
  const x = (/** @type {number} */ offset) => {
    const folded =
      offset < tail ? (cut * (offset - start)) / (tail - start) : cut + ((1 - cut) * (offset - tail)) / (end - tail);
    const share = isFolded ? folded : (offset - start) / Math.max(1, end - start);
    return EDGE + Math.round(Math.min(1, Math.max(0, share)) * (width - 2 * EDGE));
  };
  const top = 4 * ROW + 6;
  /** Each has a row of its own, so that none covers another. @param {number} offset @param {number} y @param {string} text */
  const pin = (offset, y, text, kind = "") => {
    const isLate = x(offset) + 7 * text.length > width;
    const place = {
      x: Math.max(x(offset) + (isLate ? -6 : 6), isLate ? 6.5 * text.length : 0),
      y,
      "text-anchor": isLate ? "end" : "start",
    };
    const [y1, y2] = y < top ? [y - 12, top + THICKNESS] : [top, y + 4];
    return {
      line: svg(`line.pin${kind}`, { x1: x(offset), x2: x(offset), y1, y2 }),
      text: svg("text.pinned", place, text),
    };
  };
  const named = /** @type {[string, number | null][]} */ ([
    ["log end", log.log_end],
    ["high watermark", watermark],
    ["last stable", stable],
    ["log start", start],
  ]);
  const pins = [
    ...named.map(([name, offset], row) =>
      pin(offset ?? end, 14 + row * ROW, `${name} ${offset === null ? "unknown" : count(offset)}`),
    ),
    ...followers.map(({ broker, log_end, behind }, row) => {
      const y = top + THICKNESS + 20 + row * ROW;
      if (log_end === null)
        return {
          line: null,
          text: svg("text.pinned.blind", { x: EDGE, y }, `? broker ${broker} does not say where it is`),
        };
      return pin(
        log_end,
        y,
        `broker ${broker} at ${count(log_end)}${behind ? `, ${count(behind)} behind` : ""}`,
        ".follower",
      );
    }),
  ];
  const part = (/** @type {string} */ kind, /** @type {number} */ from, /** @type {number} */ to) =>
    svg(`rect.${kind}`, { x: x(from), y: top, width: Math.max(0, x(to) - x(from)), height: THICKNESS });
  const [open, fresh] = [isCalm ? "passing" : "uncommitted", isFlowing(log) ? "passing" : "unreplicated"];
  const height = top + THICKNESS + 10 + followers.length * ROW;
  return [
    svg(
      "svg.plot",
      { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "The log, from its start to its end" },
      svg("rect.track", { x: EDGE, y: top, width: width - 2 * EDGE, height: THICKNESS }),
      [part("visible", start, stable), part(open, stable, watermark), part(fresh, watermark, end)],
      svg("path.fold", { d: isFolded ? `M${x(tail) / 2 - 6},${top + THICKNESS + 2}l12,-${THICKNESS + 4}` : null }),
      svg(
        "g",
        {},
        pins.map((one) => one.line),
      ),
      svg(
        "g",
        {},
        pins.map((one) => one.text),
      ),
    ),
    legend([...new Set(["visible", open, fresh])].map((kind) => [kind, MEANINGS[kind]])),
    isFolded && note("The part before the cut is not to scale."),
  ];
}
