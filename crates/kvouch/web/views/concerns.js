// Turns each kind of answer into a line of the overview, so that all can be put in one order.

/** @import { Alert, Audit, Lag, Mirror, Run, Scene, TroubledTopic, WatchedTable } from "../shapes.js" */

import { left } from "../parts/blocks.js";
import { alertLink, link } from "../route.js";
import {
  advice,
  auditWord,
  commands,
  mirrorWord,
  rank,
  runWord,
  tableAdvice,
  timeLeft,
  wrongRows,
} from "../verdicts.js";
import { count, counted, plain } from "../words.js";

/**
 * @typedef {object} Concern
 * @property {string} area
 * @property {string} word
 * @property {string} [label]
 * @property {boolean} [isAlert]
 * @property {string} cluster
 * @property {string} name
 * @property {string} href
 * @property {string} reason
 * @property {string | null} advice
 * @property {number | null} seconds Until its deadline.
 * @property {[string, string] | null} figure Its one number, and what that is.
 * @property {() => string} command
 */

const FAILING = ["lost", "skipped", "expired", "missing", "unexpected", "altered", "reordered", "duplicated", "late"];

/** @type {Record<string, string>} */
const AREA_OF_VIEW = {
  group: "deadlines",
  partition: "hidden",
  delivery: "delivery",
  table: "delivery",
  recovery: "recoveries",
};

/** @param {number | null} seconds @returns {[string, string] | null} */
function clockFigure(seconds) {
  return seconds === null ? null : [left(Math.abs(seconds)), seconds < 0 ? "past the deadline" : "left"];
}

/** @param {Record<string, number>} totals @returns {[string, string] | null} */
function findingFigure(totals) {
  const kind = [...FAILING, "unknown"].find((one) => totals[one] > 0);
  return kind ? [count(totals[kind]), kind] : null;
}

/** @param {Scene} scene @param {Lag} lag @returns {Concern} */
export function ofLag(scene, lag) {
  const { cluster, group_id, topic, verdict, reason } = lag;
  const seconds = timeLeft(lag, scene.now);
  return {
    area: "deadlines",
    word: verdict,
    cluster,
    reason,
    seconds,
    name: topic ? `${group_id} on ${topic}` : group_id,
    href: link("group", { cluster, group: group_id, topic }),
    advice: advice(lag.cause, verdict),
    figure: clockFigure(seconds),
    command: () => commands.lag(scene, lag),
  };
}

/** @param {Scene} scene @param {TroubledTopic} troubled @returns {Concern} */
export function ofTopic(scene, { worst, partitions, hidden }) {
  const { cluster, topic, partition } = worst;
  return {
    area: "hidden",
    word: worst.verdict,
    label: plain(worst.status),
    cluster,
    seconds: null,
    name: `${topic}/${partition}${partitions > 1 ? ` and ${counted(partitions - 1, "other partition")}` : ""}`,
    href: link("partition", { cluster, topic, partition }),
    reason: worst.reason ?? "",
    advice: advice(worst.status),
    figure: hidden > 0 ? [count(hidden), "hidden"] : null,
    command: () => commands.replicas(scene, worst),
  };
}

/** @param {Scene} scene @param {Audit} audit @returns {Concern} */
export function ofAudit(scene, audit) {
  const { cluster, topic, verdict, reason } = audit;
  return {
    area: "delivery",
    word: auditWord(audit),
    cluster,
    reason,
    seconds: null,
    name: `Delivery of ${topic}`,
    href: link("delivery", { cluster, topic }),
    advice: advice(verdict),
    figure: findingFigure(audit.totals),
    command: () => commands.audit(scene, audit),
  };
}

/** @param {Scene} scene @param {Mirror} mirror @returns {Concern} */
export function ofMirror(scene, mirror) {
  const { cluster, topic, reason } = mirror;
  return {
    area: "delivery",
    word: mirrorWord(mirror),
    cluster,
    reason,
    seconds: null,
    name: `Copy of ${mirror.source_topic} in ${topic}`,
    href: link("delivery", { cluster, topic }),
    advice: advice(mirror.verdict),
    figure: findingFigure(mirror.totals),
    command: () => commands.diff(scene, mirror),
  };
}

/** @param {Scene} scene @param {WatchedTable} table @returns {Concern} */
export function ofTable(scene, table) {
  const [{ cluster, topic, group_id, verdict, reason }, wrong] = [table, wrongRows(table)];
  return {
    area: "delivery",
    word: verdict,
    cluster,
    reason,
    seconds: null,
    name: `Table ${table.table ?? table.check} and topic ${topic}`,
    href: link("table", { cluster, topic, group: group_id }),
    advice: tableAdvice(table),
    figure: wrong > 0 ? [count(wrong), "wrong"] : null,
    command: () => commands.reconcile(scene, table),
  };
}

/** @param {Scene} scene @param {Run} run @returns {Concern} */
export function ofRun(scene, run) {
  const { cluster, run_id, expected, unaccounted } = run;
  const isDue = unaccounted > 0 && run.state !== "closed";
  const seconds = isDue ? (Date.parse(run.deadline) - scene.now) / 1000 : null;
  return {
    area: "recoveries",
    word: runWord(run, scene.now),
    cluster,
    seconds,
    name: `Recovery ${run_id}`,
    href: link("recovery", { run: run_id }),
    reason: `${count(expected - unaccounted)} of ${counted(expected, "record")} of ${run.topic} have an outcome; its owner is ${run.owner}`,
    advice: advice(runWord(run, scene.now)),
    figure: clockFigure(seconds),
    command: () => commands.recovery("verdict", run_id),
  };
}

/** An alert can outlast the verdict that raised it. @param {Alert} alert @returns {Concern} */
export function ofAlert(alert) {
  const { cluster, group_id, topic, reason } = alert;
  const whole = alert.alert === "store_unavailable" ? `kvouch's store, for cluster ${cluster}` : `Cluster ${cluster}`;
  return {
    area: AREA_OF_VIEW[alert.page.match(/^#?\/?(\w*)/)?.[1] ?? ""] ?? "alerts",
    isAlert: true,
    word: alert.severity,
    label: `${alert.severity}: ${plain(alert.alert)}`,
    cluster,
    reason,
    seconds: null,
    name: [group_id, topic].filter(Boolean).join(" on ") || whole,
    href: alertLink(alert),
    advice: advice(alert.alert),
    figure: null,
    command: () => "",
  };
}

/** The worse verdict first, and of two alike the one with less time. @param {Concern} one @param {Concern} other */
export function worstFirst(one, other) {
  const time = (/** @type {Concern} */ { seconds }) => seconds ?? Number.MAX_SAFE_INTEGER;
  return rank(one.word) - rank(other.word) || time(one) - time(other) || (one.name < other.name ? -1 : 1);
}

/**
 * Joins lists that are each worst first. Among lines that are equally bad the lists take turns, so that thousands of
 * groups can't push one offline partition off the screen.
 * @param {Concern[][]} lists
 */
export function merged(lists) {
  const alike = lists.flatMap((list) => [...Map.groupBy(list, (one) => rank(one.word)).values()]);
  return alike
    .flatMap((list) => list.map((line, turn) => ({ line, turn })))
    .sort(
      (one, other) =>
        rank(one.line.word) - rank(other.line.word) || one.turn - other.turn || worstFirst(one.line, other.line),
    )
    .map(({ line }) => line);
}
