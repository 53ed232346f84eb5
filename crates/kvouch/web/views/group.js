// A group on one topic: its backlog against its deadline, its partitions, and its members.

/** @import { GroupPartition, Lag, Point, Scene, View } from "../shapes.js" */

import { all } from "../api.js";
import { h } from "../dom.js";
import { backlogChart } from "../parts/backlog.js";
import { badge, blank, card, figures, left, legend, note, some, table, verdict } from "../parts/blocks.js";
import { instant, link, period } from "../route.js";
import { advice, commands, rank, timeLeft } from "../verdicts.js";
import { brief, clock, count, counted, DASH, plain, span } from "../words.js";

const MOST_SIBLINGS = 20;
const STUCK = ["stalled", "blocked", "hidden"];

/** With what keeps it from being exact. @param {Lag} lag */
export function backlog({ total_lag, upper_bound, partial }) {
  return total_lag === null ? DASH : `${upper_bound ? "≤ " : ""}${count(total_lag)}${partial ? " + unknown" : ""}`;
}

/** @param {Lag} lag @param {GroupPartition} one */
const toReplicas = ({ cluster, topic }, { partition }) => link("partition", { cluster, topic, partition });

/** @param {Scene} scene @param {Lag} lag */
function heatMap(scene, lag) {
  const most = lag.partitions.reduce((most, one) => Math.max(most, one.lag ?? 0), 1);
  const cell = (/** @type {GroupPartition} */ one) => {
    const heat = one.lag === null ? "blind" : `heat-${Math.ceil((4 * one.lag) / most)}`;
    const word = one.at_risk && !STUCK.includes(one.status) ? "at risk" : plain(one.status);
    const attributes = {
      href: toReplicas(lag, one),
      "aria-label": `Partition ${one.partition}: ${count(one.lag)} waiting, ${word}`,
    };
    return h(
      `a.cell.${heat}${one.at_risk ? ".risky" : ""}`,
      attributes,
      h("span", {}, `#${one.partition}`),
      h("strong", {}, brief(one.lag)),
      h("span", {}, word),
    );
  };
  // Where not all fit, those that are left out are the calmest.
  const urgency = (/** @type {GroupPartition} */ one) =>
    (one.at_risk || one.lag === null ? 2 * most : 0) + (one.lag ?? 0);
  const [shown, more] = some(
    lag.partitions.toSorted((one, other) => urgency(other) - urgency(one)),
    scene.query,
    "rows",
    120,
  );
  const scale = legend([
    ["heat-0", "nothing waits"],
    ["heat-2", "some"],
    ["heat-4", `up to ${count(most)}`],
    ["blind", "unknown"],
    ["risky", "at risk"],
  ]);
  return card(
    "Partitions",
    h("div.heat", {}, shown.sort((one, other) => one.partition - other.partition).map(cell)),
    scale,
    more,
  );
}

/** @param {GroupPartition} partition */
function owner({ owner }) {
  return owner
    ? `${owner.client_id ?? owner.consumer_id} on ${owner.host?.replace(/^\//, "") ?? "an unknown host"}`
    : "nobody";
}

/** @param {Scene} scene @param {Lag} lag */
function stalls(scene, lag) {
  const [stuck, more] = some(
    lag.partitions.filter((one) => STUCK.includes(one.status)),
    scene.query,
    "topics",
    10,
  );
  const why = (/** @type {GroupPartition} */ one) => {
    if (one.status === "blocked") return "An open transaction holds its records back.";
    if (one.status === "hidden") return "Its records are not replicated, and so not visible.";
    return one.owner ? `Its member does not get past offset ${count(one.committed)}.` : "No member has it.";
  };
  const row = (/** @type {GroupPartition} */ one) => [
    h("a", { href: toReplicas(lag, one) }, `Partition ${one.partition}`),
    badge(one.at_risk ? "at_risk" : "warning", one.status),
    one.reason ?? why(one),
    owner(one),
    one.last_progress_at ? clock(one.last_progress_at) : "not seen",
  ];
  return (
    stuck.length > 0 &&
    card("Why it is stuck", table(["Where", "Status", "Cause", "Owner", "Last progress"], stuck.map(row)), more)
  );
}

/** @param {Scene} scene @param {Lag} lag */
function members(scene, lag) {
  const owned = [...Map.groupBy(lag.partitions, (one) => one.owner?.consumer_id).values()];
  const waiting = (/** @type {GroupPartition[]} */ own) => own.reduce((sum, one) => sum + (one.lag ?? 0), 0);
  const [shown, more] = some(
    owned.sort((one, other) => waiting(other) - waiting(one)),
    scene.query,
    "groups",
  );
  const row = (/** @type {GroupPartition[]} */ own) => [
    owner(own[0]),
    h("span.note", {}, own[0].owner?.consumer_id ?? DASH),
    own.length > 12 ? counted(own.length, "partition") : own.map((one) => one.partition).join(", "),
    `${count(waiting(own))}${own.some((one) => one.lag === null) ? " + unknown" : ""}`,
  ];
  const size = lag.members === null ? "Its members are unknown" : `It has ${counted(lag.members, "member")}`;
  return card(
    "Members",
    note(`${size}, and its state is ${lag.group_state ?? "unknown"}.`),
    table(["Member", "Id", "Partitions", ">Waiting"], shown.map(row)),
    more,
  );
}

/** @type {View} */
export async function group(query, now) {
  const [cluster, name, topic] = ["cluster", "group", "topic"].map((key) => query.get(key));
  // The API takes a name as a glob, which may fit other groups and topics too.
  const reports = async (/** @type {Record<string, string | null>} */ filter) =>
    /** @type {Lag[]} */ (name ? await all("lag", { cluster, group: name, ...filter }) : []).filter(
      (one) => one.group_id === name,
    );
  // A group may read hundreds of topics, so partitions are loaded only for the topic that is shown.
  const found = (await reports({ partitions: "false" })).sort((one, other) => rank(one.verdict) - rank(other.verdict));
  const chosen = found.find((one) => !topic || one.topic === topic || !one.topic);
  const whole = chosen && (await reports({ cluster: chosen.cluster, topic: chosen.topic }));
  const lag = whole?.find((one) => one.topic === chosen?.topic);
  const siblings = found.filter((one) => one !== chosen);
  if (!lag) {
    const content = blank(
      "No such group is watched",
      `Nothing is known of ${name}${topic ? ` on ${topic}` : ""}. It may have been deleted, or its offsets may have expired.`,
    );
    return () => ({ title: "No such group", content: content.cloneNode(true) });
  }
  const { since, until } = period(query, now);
  const asked = { cluster: lag.cluster, group: name, topic: lag.topic, since: instant(since), until: instant(until) };
  /** @type {Point[] | null} */
  const points = lag.topic ? await all("history", asked).catch(() => null) : [];

  return (scene) => {
    const rate = (/** @type {number | null} */ value) => (value === null ? DASH : `${brief(value)} /s`);
    const sibling = (/** @type {Lag} */ one) =>
      h(
        "span",
        {},
        h("a", { href: link("group", { cluster, group: name, topic: one.topic }) }, one.topic),
        " ",
        badge(one.verdict),
        " ",
      );
    const top = verdict(
      {
        word: lag.verdict,
        kind: `Consumer group · cluster ${lag.cluster}`,
        name: [lag.group_id, lag.topic && h("span.soft", {}, ` on ${lag.topic}`)],
        reason: lag.reason,
        advice: advice(lag.cause, lag.verdict),
        gaps: lag.not_covered,
        command: commands.lag(scene, lag),
      },
      figures([
        ["Time left", left(timeLeft(lag, scene.now))],
        ["Done in", lag.status === "stalled" ? "never" : span(lag.drain_eta_seconds)],
        ["Waiting", backlog(lag)],
        ["Oldest", span(lag.oldest_unread_age_seconds)],
        ["Coming in", rate(lag.produce_msgs_s)],
        ["Going out", rate(lag.throughput_msgs_s)],
      ]),
      lag.alerts
        .filter((one) => one.state === "firing")
        .map((one) => note(badge(one.severity, `${one.severity}: ${plain(one.alert)}`), ` since ${clock(one.since)}`)),
      siblings.length > 0 &&
        note(
          "It also reads ",
          siblings.slice(0, MOST_SIBLINGS).map(sibling),
          siblings.length > MOST_SIBLINGS && `and ${counted(siblings.length - MOST_SIBLINGS, "other topic")}`,
        ),
    );
    const chart = card(
      "Backlog",
      backlogChart(scene, lag, points ?? []),
      !points && note("Its history can't be read from the store."),
    );
    return {
      title: `${lag.group_id}: ${plain(lag.verdict)}`,
      content: [top, h("div", {}, stalls(scene, lag)), chart, heatMap(scene, lag), members(scene, lag)],
    };
  };
}
