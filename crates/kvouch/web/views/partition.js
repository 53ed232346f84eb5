// A partition's replicas: where its log starts, what consumers may see of it, and how far each follower has got.

/** @import { Partition, Replica, Scene, View } from "../shapes.js" */

import { all } from "../api.js";
import { h } from "../dom.js";
import { badge, blank, card, command, figures, note, some, table, verdict } from "../parts/blocks.js";
import { logBar } from "../parts/log.js";
import { link } from "../route.js";
import { advice, commands, rank } from "../verdicts.js";
import { count, counted, DASH, plain, span } from "../words.js";

/** @param {Partition} log */
function health({ unreplicated, in_open_transactions }) {
  const passing = (unreplicated ?? 0) + (in_open_transactions ?? 0);
  const rest = passing
    ? ` ${counted(passing, "record")} ${passing === 1 ? "was" : "were"} just written, and on the way.`
    : "";
  return `Nothing is held back from consumers, and every replica is in sync.${rest}`;
}

/** @param {Partition} log */
function replicas(log) {
  const standing = (/** @type {Replica} */ one) => {
    if (!one.answers) return badge("unknown", one.in_sync ? "in sync, but silent" : "out of sync, and silent");
    return one.in_sync ? badge("ok", "in sync") : badge("warning", "out of sync");
  };
  const row = (/** @type {Replica} */ one) => [
    `Broker ${one.broker}`,
    one.broker === log.leader ? "leader" : "follower",
    standing(one),
    count(one.log_end),
    count(one.behind),
    span(one.behind_seconds),
  ];
  return card("Replicas", table(["Replica", "Role", "Status", ">Log end", ">Behind", ">For"], log.replicas.map(row)));
}

/** @param {Partition} log */
function transaction({ transaction: open }) {
  if (!open) return null;
  const name = open.transactional_id
    ? `${open.transactional_id} (producer ${open.producer_id})`
    : `producer ${open.producer_id}`;
  const text = `It is ${open.state}, belongs to ${name}, and starts at offset ${count(open.start_offset)}. Its age is ${span(open.age_seconds)}.`;
  return card("The oldest open transaction", h("p", {}, text), open.abort_command && command(open.abort_command));
}

/** @param {Scene} scene @param {Partition[]} logs Worst first. */
function others(scene, logs) {
  const [shown, more] = some(logs, scene.query, "rows");
  const row = (/** @type {Partition} */ one) => [
    h(
      "a",
      { href: link("partition", { cluster: one.cluster, topic: one.topic, partition: one.partition }) },
      `${one.topic}/${one.partition}`,
    ),
    badge(one.verdict, plain(one.status)),
    one.leader ?? DASH,
    count(one.unreplicated),
    count(one.in_open_transactions),
  ];
  return (
    logs.length > 1 &&
    card(
      "The topic's partitions",
      table(["Partition", "Status", ">Leader", ">Unreplicated", ">In open transactions"], shown.map(row)),
      more,
    )
  );
}

/** @type {View} */
export async function partition(query) {
  const [cluster, topic, number] = ["cluster", "topic", "partition"].map((key) => query.get(key));
  const logs = /** @type {Partition[]} */ (topic ? await all("partitions", { cluster, topic }) : []).filter(
    (one) => one.topic === topic,
  );
  logs.sort((one, other) => rank(one.verdict) - rank(other.verdict) || one.partition - other.partition);
  const log = logs.find((one) => number === null || String(one.partition) === number);

  return (scene) => {
    if (!log)
      return {
        title: "No such partition",
        content: blank("No such partition is watched", `Nothing is known of ${topic}/${number ?? "…"}.`),
      };
    const name = `${log.topic}/${log.partition}`;
    const top = verdict(
      {
        word: log.verdict,
        label: plain(log.status),
        kind: `Partition · cluster ${log.cluster}`,
        name,
        reason: log.reason ?? health(log),
        advice: advice(log.status),
        gaps: log.not_covered,
        command: commands.replicas(scene, log),
      },
      figures([
        ["Unreplicated", count(log.unreplicated)],
        ["In open transactions", count(log.in_open_transactions)],
        ["Hidden for", `${log.visibility_delay_at_least ? "≥ " : ""}${span(log.visibility_delay_seconds)}`],
        ["Lost if the leader fails", count(log.lost_on_leader_failure)],
        ["In sync", `${log.isr.length} of ${log.replicas.length}`],
        ["Needed in sync", count(log.min_isr)],
      ]),
    );
    const bar = card("The log", logBar(scene.width, log) ?? note("Its offsets could not be read."));
    return {
      title: `${name}: ${plain(log.status)}`,
      content: [top, bar, h("div", {}, transaction(log)), replicas(log), h("div", {}, others(scene, logs))],
    };
  };
}
