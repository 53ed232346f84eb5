// A plot over time: its scales, its axes, and lines that break where nothing is known.

/** @import { Child } from "../dom.js" */

import { svg } from "../dom.js";
import { clock } from "../words.js";

const MARGIN = { left: 52, right: 12, top: 22, bottom: 24 };
const STEPS_SECONDS = [
  15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400, 172_800, 604_800,
];

/** The least of 1, 2 and 5 times a power of ten that is at least this. @param {number} value */
function rounded(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((factor) => factor * power >= value) ?? 10);
}

/** @param {string} id */
export function hatching(id) {
  const tile = { id, width: 7, height: 7, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  return svg("defs", {}, svg("pattern", tile, svg("line.hatch", { x1: 1, y1: 0, x2: 1, y2: 7 })));
}

export class Plot {
  /**
   * @param {{width: number, height: number, since: number, until: number, most: number, least?: number}} frame
   *   `most` is the greatest value, and `least` the smallest step between two marks.
   */
  constructor({ width, height, since, until, most, least = 1 }) {
    this.width = width;
    this.height = height;
    this.since = since;
    this.until = until;
    this.step = Math.max(least, rounded(Math.max(most, least) / (height > 180 ? 4 : 2)));
    this.ceiling = this.step * Math.max(1, Math.ceil(most / this.step));
    this.top = MARGIN.top;
    this.bottom = height - MARGIN.bottom;
  }

  /** @param {number} at */
  x(at) {
    const share = Math.min(1, Math.max(0, (at - this.since) / (this.until - this.since)));
    return Math.round(10 * (MARGIN.left + share * (this.width - MARGIN.left - MARGIN.right))) / 10;
  }

  /** @param {number} value */
  y(value) {
    return Math.round(10 * (this.bottom - (value / this.ceiling) * (this.bottom - this.top))) / 10;
  }

  /** The attributes of a rectangle over a span of time, as high as a value or as the plot. @param {number} from @param {number} to */
  column(from, to, value = this.ceiling) {
    return {
      x: this.x(from),
      width: Math.max(0.5, this.x(to) - this.x(from)),
      y: this.y(value),
      height: this.bottom - this.y(value),
    };
  }

  /** @param {[number, number][]} points */
  path(points) {
    // The last part makes a lone point show.
    return `M${points.map(([at, value]) => `${this.x(at)},${this.y(value)}`).join("L")}h0`;
  }

  /** An upright line with a name. @param {string} kind @param {number} at @param {string} name @param {number} [row] */
  mark(kind, at, name, row = 0) {
    const [x, isLate] = [this.x(at), this.x(at) > this.width - 9 * name.length];
    const text = {
      x: x + (isLate ? -5 : 5),
      y: 13 + 15 * row + (row ? 8 : 0),
      "text-anchor": isLate ? "end" : "start",
    };
    return svg(
      `g.mark.${kind}`,
      {},
      svg("line", { x1: x, x2: x, y1: row ? this.top : 2, y2: this.bottom }),
      svg("text", text, name),
    );
  }

  /** @param {string} label What it shows, for those who can't see it. @param {(value: number) => string} say @param {Child[]} content */
  draw(label, say, ...content) {
    const { width, height, since, until } = this;
    const levels = Array.from({ length: Math.round(this.ceiling / this.step) + 1 }, (_, index) => index * this.step);
    const level = (/** @type {number} */ value) => [
      svg("line.grid", { x1: this.x(since), x2: this.x(until), y1: this.y(value), y2: this.y(value) }),
      svg("text.axis", { x: MARGIN.left - 8, y: this.y(value) + 4, "text-anchor": "end" }, say(value)),
    ];
    const isLong = until - since > 86_400_000;
    const room = ((until - since) / 1000) * ((isLong ? 120 : 90) / width);
    const step = 1000 * (STEPS_SECONDS.find((seconds) => seconds >= room) ?? room);
    const times = [];
    for (let at = Math.ceil(since / step) * step; this.x(at) < width - 32; at += step) {
      const text = clock(at, isLong ? "day" : step < 60_000 ? "second" : "minute");
      times.push(svg("text.axis", { x: this.x(at), y: height - 6, "text-anchor": "middle" }, text));
    }
    const frame = { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": label };
    return svg("svg.plot", frame, svg("g", {}, levels.map(level)), svg("g", {}, times), content);
  }
}

/**
 * Splits samples into runs with nothing missing in them.
 * @param {{at: number, width: number, value: number | null}[]} samples Each stands for `width` milliseconds.
 */
export function unbroken(samples) {
  /** @type {[number, number][][]} */
  const runs = [];
  samples.forEach(({ at, width, value }, index) => {
    const before = samples[index - 1];
    if (value === null) return;
    if (!before || before.value === null || at - before.at > 1.9 * Math.max(width, before.width)) runs.push([]);
    runs[runs.length - 1].push([at, value]);
  });
  return runs;
}
