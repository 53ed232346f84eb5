// A pipeline's hops side by side, from its producers through each mirror to every group.

/** @import { Audit, Counts, Latency, Mirror } from "../shapes.js" */

import { h } from "../dom.js";
import { link } from "../route.js";
import { auditWord, mirrorWord, tone } from "../verdicts.js";
import { count, span } from "../words.js";
import { badge, note } from "./blocks.js";

/** @typedef {{cluster: string, topic: string}} Log */

/** @param {Log} one @param {Log} other */
const isSame = (one, other) => one.cluster === other.cluster && one.topic === other.topic;
/** @param {Mirror} mirror */
const sourceOf = (mirror) => ({ cluster: mirror.source_cluster, topic: mirror.source_topic });
/** @param {Latency | null} latency */
const timing = (latency) => `median ${span(latency?.p50_seconds)}, 99th ${span(latency?.p99_seconds)}`;

/** @param {{kind: string, name: string, word: string, href: string, lines: string[], totals: Counts}} hop */
function box({ kind, name, word, href, lines, totals }) {
  const found = Object.entries(totals)
    .filter(([, number]) => number > 0)
    .map(([what, number]) => `${count(number)} ${what}`);
  const text = [...lines, found.join(", ")].filter(Boolean).map((line) => h("span.note", {}, line));
  return h(`a.tile.${tone(word)}`, { href }, h("span.kind", {}, kind), h("strong", {}, name), badge(word), text);
}

/** @param {Audit} audit */
function producers(audit) {
  const { cluster, topic, produced, logged, totals } = audit;
  const ofGroups = (/** @type {string} */ kind) => audit.groups.reduce((sum, one) => sum + one.totals[kind], 0);
  const faults = Object.fromEntries(Object.keys(totals).map((kind) => [kind, totals[kind] - ofGroups(kind)]));
  const waits = faults.pending > 0 && !faults.unknown && produced !== null && !audit.problem;
  const word = audit.producers_verdict === "inconclusive" && waits ? "pending" : audit.producers_verdict;
  const lines = [`${count(produced)} sent, ${count(logged)} in the log`, timing(audit.produce_latency)];
  return box({
    kind: "Producers",
    name: `to ${topic}`,
    word,
    href: link("delivery", { cluster, topic }),
    lines,
    totals: faults,
  });
}

/** @param {Mirror} mirror */
function copy(mirror) {
  const { cluster, topic, totals } = mirror;
  const lines = [`${count(mirror.verified_records)} verified`, `delay ${span(mirror.delay_seconds)}`];
  return box({
    kind: "Mirror",
    name: `to ${topic} on ${cluster}`,
    word: mirrorWord(mirror),
    href: link("delivery", { cluster, topic }),
    lines,
    totals,
  });
}

/** @param {Audit} audit */
function consumers(audit) {
  const { cluster, topic } = audit;
  return audit.groups.map((group) => {
    const { group_id, consumed, latency, totals } = group;
    const lines = [`${count(consumed)} consumed from ${topic}`, timing(latency)];
    return box({
      kind: "Group",
      name: group_id,
      word: auditWord(audit, group),
      href: link("delivery", { cluster, topic, group: group_id }),
      lines,
      totals,
    });
  });
}

/** @param {Log} subject @param {Audit[]} audits @param {Mirror[]} mirrors */
export function hops(subject, audits, mirrors) {
  // Two clusters may mirror each other, so each mirror is followed once in either direction.
  const [behind, ahead] = [new Set(mirrors), new Set(mirrors)];
  /** @param {Log} log @returns {Log} */
  const origin = (log) => {
    const mirror = [...behind].find((one) => isSame(one, log));
    return mirror && behind.delete(mirror) ? origin(sourceOf(mirror)) : log;
  };
  const first = origin(subject);
  const audited = (/** @type {Log[]} */ logs) => audits.filter((audit) => logs.some((log) => isSame(log, audit)));
  const stages = [audited([first]).map(producers)];
  for (let logs = [first]; logs.length > 0; ) {
    const next = [...ahead].filter((mirror) => logs.some((log) => isSame(log, sourceOf(mirror))));
    for (const mirror of next) ahead.delete(mirror);
    stages.push([...next.map(copy), ...audited(logs).flatMap(consumers)]);
    logs = next;
  }
  const shown = stages.filter((stage) => stage.length > 0).map((stage) => h("li", {}, stage));
  return [
    h("ol.hops", {}, shown),
    note("Each hop is judged against the log before it. Latencies run from the records' timestamps."),
  ];
}
