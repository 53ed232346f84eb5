// A recovery run: how many of its records have an outcome, what is left until it is done, and its decisions.

/** @import { Check, Checklist, Decision, Listing, Range, Run, Scene, View } from "../shapes.js" */

import { all, ask } from "../api.js";
import { h, svg } from "../dom.js";
import { badge, blank, card, choice, figures, left, legend, note, table, verdict } from "../parts/blocks.js";
import { amended } from "../route.js";
import { advice, commands, rank, runWord } from "../verdicts.js";
import { clock, count, counted, DASH, offsets, plain, span } from "../words.js";

const OUTCOMES = ["applied", "updated", "skipped", "duplicate_suppressed", "failed_final", "quarantined"];
const MOST_MISMATCHES = 20;
const MOST_RANGES = 8;

/** @type {Record<string, string>} */
const CONDITIONS = {
  cohort_declared: "The cohort is declared",
  dry_run_made: "A dry run was made",
  every_record_terminal: "Every record has an outcome",
  no_conflict: "No decisions conflict",
  failures_owned: "Each failure has an owner",
  failures_within_limit: "The failures are within the limit",
  checks_passed: "The checks pass",
  source_of_truth_named: "The source of truth is named",
  covered: "No gap forbids a pass",
};

/** @param {string} what @param {Range[]} all */
function records(what, all) {
  const shown = all.slice(0, MOST_RANGES).map((range) => `${range.partition}:${offsets(range)}`);
  return all.length > 0 && note(`${what}: ${shown.join(", ")}${all.length > shown.length ? " and more" : ""}`);
}

/** @param {Checklist} checklist */
function aboutEvidence({ evidence_verdict, evidence_at, checks_ran_at }) {
  if (!evidence_at) return "There is none before the first verdict.";
  const since = checks_ran_at ? "" : " Decisions have come since: ask for the verdict again.";
  return `It holds the verdict "${evidence_verdict}" of ${clock(evidence_at)}.${since}`;
}

/** @param {Run} run */
function outcomes(run) {
  const parts = /** @type {[string, number][]} */ ([
    ...[...OUTCOMES, "observed"].map((name) => [name, run.outcomes[name]]),
    ["retrying", run.retrying],
  ]).filter(([, number]) => number > 0);
  const share = (/** @type {number} */ number) => `${(100 * number) / run.expected}%`;
  const before = (/** @type {number} */ index) => parts.slice(0, index).reduce((sum, [, number]) => sum + number, 0);
  const bars = parts.map(([name, number], index) =>
    svg(`rect.part.${name}`, { x: share(before(index)), width: share(number), height: "100%" }),
  );
  const [silent, done] = [
    run.unaccounted - run.retrying,
    `${count(run.expected - run.unaccounted)} of ${counted(run.expected, "record")} have an outcome`,
  ];
  const { replay } = run;
  return card(
    "Outcomes",
    h("p", {}, done),
    svg("svg.meter", { role: "img", "aria-label": done }, svg("rect.track", { width: "100%", height: "100%" }), bars),
    legend([
      ...parts.map(([name, number]) => /** @type {[string, string]} */ ([name, `${count(number)} ${plain(name)}`])),
      ["track", `${count(silent)} with no decision`],
    ]),
    records("Unaccounted for", run.unaccounted_ranges),
    records("With conflicting decisions", run.conflicting_ranges),
    records("Failed, and without an owner", run.unowned_ranges),
    replay &&
      note(
        `The replay is ${replay.state}${replay.reason ? ` (${replay.reason})` : ""}: ${count(replay.republished)} republished, ${count(replay.left)} left.`,
      ),
  );
}

/** @param {Checklist} checklist */
function definitionOfDone({ verdict, checks_ran_at }) {
  const item = (/** @type {string} */ name, /** @type {{result: string, reason: string}} */ { result, reason }) =>
    h("li", {}, badge(result), h("span", {}, h("strong", {}, name), " ", h("span.note", {}, reason)));
  const conditions = verdict.definition_of_done.map((one) => item(CONDITIONS[one.name] ?? plain(one.name), one));
  return card(
    "The definition of done",
    h("ul.checklist", {}, conditions),
    h("h3", {}, "Checks"),
    h(
      "ul.checklist",
      {},
      verdict.checks.map((one) => item(one.name, one)),
    ),
    note(
      checks_ran_at
        ? `The checks ran at ${clock(checks_ran_at)}.`
        : "The checks have not run on the decisions that there are now.",
    ),
  );
}

/** @param {Check} check */
function mismatches({ name, examples, mismatches: all }) {
  const side = (/** @type {Record<string, string | null> | null} */ row) =>
    Object.entries(row ?? {})
      .map(([column, value]) => `${column} = ${value ?? "NULL"}`)
      .join(", ") || DASH;
  const shown = examples.slice(0, MOST_MISMATCHES);
  const rows = shown.map((one) => [
    one.kind,
    h("code", { title: one.key_hash }, one.key_hash.slice(0, 12)),
    one.columns.join(", ") || DASH,
    side(one.expected),
    side(one.actual),
  ]);
  const more = (all ?? 0) > shown.length && note(`${count(shown.length)} of ${count(all)} are shown.`);
  return (
    rows.length > 0 &&
    card(`Mismatches of ${name}`, table(["Kind", "Key's hash", "Columns", "Expected", "Actual"], rows), more)
  );
}

/** @param {Scene} scene @param {Run} run @param {Listing<Decision>} page */
function decisions({ query }, run, page) {
  const names = [...OUTCOMES, "failed_retryable"].map(
    (name) => /** @type {[string, string]} */ ([name.toUpperCase(), plain(name)]),
  );
  const row = (/** @type {Decision} */ one) => [
    one.partition === null ? "outside the cohort" : `${one.partition}:${one.offset}`,
    one.event_id ?? DASH,
    one.consumer_group && run.group_id && one.consumer_group !== run.group_id
      ? badge("not_examined", `not counted: ${plain(one.outcome)} by ${one.consumer_group}`)
      : badge(one.outcome),
    one.reason ?? DASH,
    one.owner ?? DASH,
    clock(one.decided_at ?? one.received_at),
  ];
  const search = {
    name: "find",
    type: "search",
    value: query.get("find") ?? "",
    placeholder: "Event id, partition:offset, reason or owner",
    "aria-label": "Search the decisions",
  };
  const nothing = run.purged_at
    ? "Retention has purged them."
    : page.next
      ? "None fits so far."
      : query.get("find") || query.get("outcome")
        ? "No decision fits."
        : "No decision has come.";
  return card(
    "The decision log",
    h(
      "div.filters",
      {},
      h("input", search),
      choice("outcome", "Outcome", [["", "any outcome"], ...names], query.get("outcome")),
    ),
    h(
      "div",
      {},
      page.items.length
        ? table(["Record", "Event", "Outcome", "Reason", "Owner", "Decided"], page.items.map(row))
        : note(nothing),
    ),
    note(
      query.get("after") && h("a", { href: amended({ after: null }) }, "First page"),
      " ",
      page.next && h("a", { href: amended({ after: page.next }) }, "Next page"),
    ),
  );
}

/** An alert names a topic and a group, and so stands for the worst of their runs. @param {URLSearchParams} query @param {number} now */
async function runId(query, now) {
  /** @type {Run[]} */
  const runs = query.get("run")
    ? []
    : await all("recoveries", { cluster: query.get("cluster"), topic: query.get("topic") });
  const own = runs.filter((run) => run.group_id === (query.get("group") ?? run.group_id)).reverse();
  const order = (/** @type {Run} */ run) => rank(runWord(run, now)) + (run.state === "closed" ? 10 : 0);
  return query.get("run") || own.sort((one, other) => order(one) - order(other))[0]?.run_id;
}

/** @type {View} */
export async function recovery(query, now) {
  const id = await runId(query, now);
  if (!id) return () => ({ title: "No such run", content: blank("No such run", "No recovery run fits this link.") });
  const route = `recoveries/${encodeURIComponent(id)}`;
  /** @type {Run} */
  const run = await ask(route);
  const search = { q: query.get("find")?.trim(), outcome: query.get("outcome"), cursor: query.get("after"), limit: 15 };
  const [checklist, page] = /** @type {[Checklist, Listing<Decision>]} */ (
    await Promise.all([ask(`${route}/checklist`), ask(`${route}/decisions`, search)])
  );

  return (scene) => {
    const word = runWord(run, scene.now);
    const unmet = checklist.verdict.definition_of_done
      .filter((one) => rank(one.result) <= rank("inconclusive"))
      .sort((one, other) => rank(one.result) - rank(other.result));
    const isDue = run.unaccounted > 0 && run.state !== "closed";
    const top = verdict(
      {
        word,
        label: run.state === "closed" && word !== "closed" ? `${word}, and closed` : word,
        kind: `Recovery of ${run.topic}${run.group_id ? ` for ${run.group_id}` : ""} · cluster ${run.cluster}`,
        name: run.run_id,
        reason: unmet.length
          ? `Not met: ${(CONDITIONS[unmet[0].name] ?? unmet[0].name).toLowerCase()} (${unmet[0].reason}).`
          : "Every condition of its definition of done is met.",
        advice: advice(word),
        gaps: checklist.verdict.not_covered.filter((gap) => !gap.blocks_pass),
        command: commands.recovery("verdict", run.run_id),
      },
      figures([
        ["Time left", isDue ? left((Date.parse(run.deadline) - scene.now) / 1000) : DASH],
        ["Done in", isDue ? span(run.eta_seconds) : DASH],
        ["Unaccounted", count(run.unaccounted)],
        ["Owner", run.owner],
        ["Deadline", clock(run.deadline, "day")],
      ]),
      h(
        "p",
        {},
        h(
          "button.primary",
          { type: "button", "data-action": "evidence", "data-run": run.run_id, disabled: !checklist.evidence_at },
          "Download the evidence",
        ),
        h("span.note", {}, ` ${aboutEvidence(checklist)}`),
      ),
    );
    const content = [
      top,
      outcomes(run),
      h("div", {}, checklist.verdict.checks.map(mismatches)),
      definitionOfDone(checklist),
      decisions(scene, run, page),
    ];
    return { title: `${run.run_id}: ${word}`, content };
  };
}
