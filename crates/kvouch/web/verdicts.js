// How bad each of the API's words is, what to do about it, and the command that says the same.

/** @import { Audit, AuditedGroup, AuditWindow, Cluster, Lag, Mirror, Partition, Run, Scene, Tone, WatchedTable } from "./shapes.js" */

import { shell } from "./words.js";

/** @type {Tone[]} */
const WORST_FIRST = ["bad", "unknown", "warn", "neutral", "good"];

/** @type {Partial<Record<Tone, string[]>>} */
const WORDS = {
  bad: [
    "violation",
    "at_risk",
    "violated",
    "different",
    "failed",
    "fail",
    "overdue",
    "stalled",
    "page",
    "FAILED_FINAL",
    "QUARANTINED",
  ],
  warn: ["warning", "ticket", "active", "stopped", "FAILED_RETRYABLE"],
  neutral: ["no_deadline", "accounted", "not_examined", "closed", "not_watched", "none_open", "pending", "reported"],
  good: ["ok", "delivered", "equal", "proven", "pass", "APPLIED", "UPDATED", "SKIPPED", "DUPLICATE_SUPPRESSED"],
};

/** A word that this page does not know is never good. @param {string} word @returns {Tone} */
export function tone(word) {
  return WORST_FIRST.find((one) => WORDS[one]?.includes(word)) ?? "unknown";
}

/** Lower is worse. @param {string} word */
export function rank(word) {
  return WORST_FIRST.indexOf(tone(word));
}

/** @param {string[]} words @param {string} otherwise */
export function worst(words, otherwise) {
  // Both are bad, but harm that is done outranks `at_risk`.
  if (words.includes("violation")) return "violation";
  return words.reduce((one, other) => (rank(other) < rank(one) ? other : one), words[0] ?? otherwise);
}

/** Until the most urgent record's deadline, in seconds from now. @param {Lag} lag @param {number} now */
export function timeLeft(lag, now) {
  const budget = lag.remaining_budget_seconds;
  return budget === null ? null : budget - Math.max(0, now - Date.parse(lag.observed_at)) / 1000;
}

/** @param {Run} run @param {number} now */
export function runWord(run, now) {
  if (run.verdict === "failed" || run.verdict === "proven" || run.verdict === "accounted") return run.verdict;
  if (run.failing) return "failed";
  if (run.verdict === "inconclusive" && run.unaccounted === 0) return run.verdict;
  return run.unaccounted > 0 && run.state !== "closed" && Date.parse(run.deadline) < now ? "overdue" : run.state;
}

/**
 * A topic in use always has records on their way, which need nobody's attention.
 * @param {Audit} audit @param {AuditedGroup} [group] Or all.
 */
export function auditWord(audit, group) {
  const [{ verdict, totals }, groups] = [group ?? audit, group ? [group] : audit.groups];
  const waits = totals.pending > 0 || groups.some((one) => one.unread_offsets > 0);
  const isHeard = groups.every((one) => one.consumed !== null);
  return verdict === "inconclusive" && waits && isHeard && !audit.problem && !totals.unknown ? "pending" : verdict;
}

/** @param {AuditWindow} window */
export function windowWord({ verdict, unknown, pending }) {
  return verdict === "inconclusive" && !unknown && pending ? "pending" : verdict;
}

/** Whether what lies above the watermark is merely on its way, as it always is under load. @param {Partition} log */
export function isFlowing({ verdict }) {
  return verdict === "ok" || verdict === "warning";
}

/** @param {Mirror} mirror */
export function mirrorWord(mirror) {
  return mirror.status === "stalled" ? "stalled" : mirror.verdict;
}

/** @param {Pick<WatchedTable, "wrong">} table */
export function wrongRows({ wrong }) {
  return Object.values(wrong).reduce((sum, rows) => sum + rows, 0);
}

/** @param {WatchedTable} table */
export function tableAdvice({ verdict, truth }) {
  if (verdict !== "different") return null;
  return truth === "table"
    ? "Find out why the connector lost changes, and have it take a snapshot."
    : ADVICE.table_differs;
}

/** @type {Record<string, string>} */
const ADVICE = {
  too_slow: "Add members, or make them faster.",
  overdue: "A deadline has passed. Tell whoever depends on it, and work the backlog off.",
  stalled: "Look at the member that owns the stalled partition, and at the record at its commit.",
  blocked: "The consumer is not at fault. Find the producer whose transaction is open.",
  hidden: "The consumer is not at fault. Look at the replicas of this topic.",
  retention: "Raise the topic's retention, or speed the group up, before records are deleted unread.",
  offline: "Bring back a broker that holds an in-sync replica.",
  under_min_isr: "Bring back the brokers that are out of sync.",
  frozen_watermark: "Check the follower that holds the watermark back.",
  hanging_transaction: "Abort the transaction, with the command on the partition's page.",
  violated: "Mend the client at fault. Then open a finding, and recover its records.",
  different: "Mend the mirror, and copy the records that are named.",
  table_differs: "Mend the consumer, and then repair the rows.",
  table_unchecked: "Run the check by hand, and answer what it says.",
  violation: "Find out who moved the offsets, and recover the records that were not read.",
  configs_differ: "Give every instance of kvouch the same config and flags, and reload each.",
  not_watched: "Check with the consumers' owners whether a deadline was missed while kvouch was not watching.",
  cluster_changed: "Check the cluster's address in the config of every server on this store.",
  receiver_failing: "Mend the receiver or its URL. Until then, read the alerts here.",
  paging_reduced: "Unless the change is meant, undo it in the config, and reload.",
  reload_failed: "Mend the config, which `kvouch config check` helps with, and reload.",
  config_suspect:
    "Correct the entry that the reason names. A change of the config takes a reload, and one of a flag a restart.",
  store_unavailable:
    "Bring kvouch's own store back: check its disk, or its PostgreSQL server. Until then, history and the trail are not written.",
  failed: "Mend what the checklist shows, and ask for the verdict again.",
};

/** For the first of these words that has any. @param {(string | null)[]} words */
export function advice(...words) {
  return words.map((word) => Object.hasOwn(ADVICE, word ?? "") && ADVICE[word ?? ""]).find(Boolean) || null;
}

/** @param {Scene} scene @param {string} name @returns {Pick<Cluster, "flags" | "lag_flags" | "store_file">} */
function reach(scene, name) {
  const unknown = { flags: ["--cluster", name], lag_flags: [], store_file: null };
  return scene.clusters.find((one) => one.cluster === name) ?? unknown;
}

/** With `=`, a name that starts with a dash is not taken for a flag. @param {string} name @param {string | null | undefined} value */
function flag(name, value) {
  if (!value) return [];
  return value.startsWith("-") ? [`${name}=${value}`] : [name, value];
}

export const commands = {
  /** @param {Scene} scene @param {Lag} lag */
  lag(scene, { cluster, group_id, topic }) {
    const { flags, lag_flags, store_file } = reach(scene, cluster);
    const subject = [...flag("--group", group_id), ...flag("--topic", topic)];
    return shell(["kvouch", "lag", ...flags, ...subject, ...lag_flags, ...flag("--store", store_file)]);
  },
  /** @param {Scene} scene @param {Pick<Partition, "cluster" | "topic">} partition */
  replicas(scene, { cluster, topic }) {
    return shell(["kvouch", "replicas", ...reach(scene, cluster).flags, ...flag("--topic", topic)]);
  },
  /** @param {Scene} scene @param {Pick<Audit, "cluster" | "topic">} audit @param {string | null} [group] @param {string[]} more */
  audit(scene, { cluster, topic }, group, more = []) {
    return shell([
      "kvouch",
      "audit",
      ...reach(scene, cluster).flags,
      ...flag("--topic", topic),
      ...flag("--group", group),
      ...more,
    ]);
  },
  /** @param {Scene} scene @param {Mirror} mirror */
  diff(scene, { source_cluster, source_topic, cluster, topic }) {
    const target = [
      ...flag("--target-topic", topic),
      ...flag("--target-cluster", cluster === source_cluster ? null : cluster),
    ];
    return shell([
      "kvouch",
      "diff",
      ...reach(scene, source_cluster).flags,
      ...flag("--topic", source_topic),
      ...target,
    ]);
  },
  /** @param {Scene} scene @param {WatchedTable} table */
  reconcile(scene, { cluster, check }) {
    return shell(["kvouch", "reconcile", ...reach(scene, cluster).flags, check.startsWith("-") && "--", check]);
  },
  /** The run's id has the minute in which the rows were first seen to be wrong. @param {Scene} scene @param {WatchedTable} table */
  repair(scene, { cluster, check, history }) {
    const since = history[history.findLastIndex((point) => wrongRows(point) === 0) + 1]?.at ?? "";
    const { flags, store_file } = reach(scene, cluster);
    const run = [...flag("--from-check", check), "--id", `fix-${since.slice(0, 16).replace(/\D/g, "")}`];
    return shell([
      "kvouch",
      "recovery",
      "start",
      ...flags,
      ...flag("--store", store_file),
      ...run,
      "--reason",
      "wrong rows",
    ]);
  },
  /** @param {string} verb @param {string} subject */
  recovery(verb, subject) {
    const server = new URL(".", document.baseURI).href.replace(/\/$/, "");
    return shell(["kvouch", "recovery", "--server", server, verb, subject.startsWith("-") && "--", subject]);
  },
};
