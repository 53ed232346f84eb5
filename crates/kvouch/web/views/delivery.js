// Whether a topic's records have arrived: hop by hop, window by window, and down to the records of one window.

/** @import { Audit, AuditWindow, Finding, Mirror, Scene, View, WindowRecords } from "../shapes.js" */

import { all, ask, Refusal } from "../api.js";
import { h } from "../dom.js";
import { badge, blank, card, choice, command, findings, note, table, verdict } from "../parts/blocks.js";
import { hops } from "../parts/hops.js";
import { windowCharts } from "../parts/windows.js";
import { amended, instant, period } from "../route.js";
import { advice, auditWord, commands, mirrorWord, rank, windowWord, worst } from "../verdicts.js";
import { clock, count, offsets, plain } from "../words.js";

/**
 * The window or the finding that the address chooses, as the API takes it. A finding reads `PARTITION:FROM-TO`.
 * @param {URLSearchParams} query @returns {Record<string, string> | null}
 */
function chosen(query) {
  const [, partition, from, to] = query.get("finding")?.match(/^(\d+):(\d+)-(\d+)$/) ?? [];
  if (partition) return { partition, from, to };
  const [since, until] = ["window", "end"].map((key) => Date.parse(query.get(key) ?? ""));
  return Number.isNaN(since + until) ? null : { since: instant(since), until: instant(until) };
}

/**
 * @param {Scene} scene @param {Audit} audit @param {string | null} group @param {AuditWindow[]} windows
 * @param {WindowRecords | string | null} found Or why there is nothing. Null until the records are read.
 */
function chosenWindow(scene, audit, group, windows, found) {
  const part = chosen(scene.query);
  if (!part) return null;
  const [since, until] = [Date.parse(part.since), Date.parse(part.until)];
  const title = part.partition
    ? `Offsets ${part.from}–${part.to} of partition ${part.partition}`
    : `The window from ${clock(since)} to ${clock(until, "second")}`;
  const close = note(h("a", { href: amended({ window: null, end: null, finding: null }) }, "Close"));
  if (found === null) return card(title, note("Reading its records…"), close);
  if (typeof found === "string")
    return card(title, h("p.banner.unknown", {}, `Its records can't be named: ${found}`), close);
  const own = windows.filter((one) => Date.parse(one.start) >= since && Date.parse(one.end ?? "") <= until);
  const word = own.length ? worst(own.map(windowWord), "unknown") : null;
  // Records that are lost have no offsets, so a window can fail with no finding to show here.
  const none =
    word && rank(word) <= rank("unknown")
      ? "None can be tied to these offsets. See the latest findings, or run the command."
      : "There is none.";
  // The command's period includes its end, and a window's does not.
  const flags = part.partition ? [] : ["--since", instant(since), "--until", instant(until - 1)];
  const contract = found.contract && [
    h("pre", { id: "contract", tabindex: 0 }, found.contract),
    h("p", {}, h("button.primary", { type: "button", "data-action": "contract" }, "Download contract.yaml")),
    command(commands.recovery("plan", "contract.yaml")),
  ];
  return card(
    title,
    h("p", {}, word && badge(word), group && h("span.note", {}, ` for ${group}`)),
    h("h3", {}, "Its records"),
    table(
      [">Partition", ">Offsets", ">Records"],
      found.ranges.map((one) => [one.partition, offsets(one), count(one.count)]),
    ),
    h("h3", {}, "Findings among them"),
    found.findings.length ? findings(found.findings) : note(none),
    command(commands.audit(scene, audit, group, flags)),
    h("h3", {}, "A recovery contract"),
    note(found.contract_reason),
    contract,
    close,
  );
}

/** Reading a window's records scans the log, and so is not done at each refresh. */
let lately = { asked: "", at: 0, found: /** @type {Promise<WindowRecords | string>} */ (Promise.resolve("")) };

/** @param {Record<string, string | null>} query */
function records(query) {
  const asked = JSON.stringify(query);
  if (asked !== lately.asked || Date.now() - lately.at > 30_000) {
    const found = ask("records", query).catch((error) =>
      error instanceof Refusal ? error.message : "the server did not answer",
    );
    lately = { asked, at: Date.now(), found };
  }
  return lately.found;
}

/** @type {View} */
export async function delivery(query, now) {
  const [audits, mirrors] = /** @type {[Audit[], Mirror[]]} */ (await Promise.all([all("audits"), all("mirrors")]));
  const fits = (/** @type {{cluster: string, topic: string}} */ one) =>
    one.topic === query.get("topic") && one.cluster === (query.get("cluster") ?? one.cluster);
  const [audit, mirror] = [audits.find(fits), mirrors.find(fits)];
  const subject = audit ?? mirror;
  if (!subject) {
    return () => ({
      title: "Not audited",
      content: blank(
        "This topic is not audited",
        "List it under ",
        h("code", {}, "audits"),
        " in the server's config.",
      ),
    });
  }
  const groups = (audit?.groups ?? []).toSorted((one, other) => rank(one.verdict) - rank(other.verdict));
  const group = query.get("group") ?? groups[0]?.group_id ?? null;
  if (audit && group !== null && !groups.some((one) => one.group_id === group))
    throw new Refusal(`group ${JSON.stringify(group)} is not audited on ${audit.topic}`);
  const [{ cluster, topic }, { since, until }] = [subject, period(query, now)];
  /** @type {AuditWindow[]} */
  const windows = audit
    ? await all("windows", { cluster, topic, group, since: instant(since - 15_000), until: instant(until) })
    : [];
  const part = audit && chosen(query);
  const found = part ? await records({ cluster, topic, group, ...part }) : null;

  return (scene) => {
    const about = [
      audit && { word: auditWord(audit), reason: audit.reason, command: commands.audit(scene, audit) },
      mirror && { word: mirrorWord(mirror), reason: mirror.reason, command: commands.diff(scene, mirror) },
    ]
      .filter((one) => !!one)
      .reduce((one, other) => (rank(other.word) < rank(one.word) ? other : one));
    const gaps = [...(audit?.not_covered ?? []), ...(mirror?.not_covered ?? [])];
    const top = verdict(
      { ...about, gaps, kind: `Delivery · cluster ${cluster}`, name: topic, advice: advice(about.word) },
      audit?.notes.filter((text) => gaps.every((gap) => gap.detail !== text)).map((text) => note(text)),
    );
    const names = groups.map((one) => /** @type {[string, string]} */ ([one.group_id, one.group_id]));
    const charts =
      audit &&
      card(
        "Windows",
        note(
          groups.length > 1 ? choice("group", "Group", names, group) : `Consumed by ${group ?? "no group"}.`,
          " Choose a window to see its records.",
        ),
        windowCharts(
          scene,
          windows.filter((one) => one.end),
          audit.audited_until ? Date.parse(audit.audited_until) : null,
          group,
        ),
      );
    const named = [...(audit?.findings ?? []), ...(mirror?.findings ?? [])].filter((one) => one.kind !== "pending");
    // A lost record has no offset in the log, and a mirror's finding may lie on the other side.
    const linkOf = (/** @type {Finding} */ one) =>
      audit?.findings.includes(one) && one.kind !== "lost"
        ? amended({
            group: one.group_id ?? group,
            finding: `${one.partition}:${one.from}-${one.to}`,
            window: null,
            end: null,
          })
        : null;
    // One window's records must never stand for those of the next that is chosen.
    const read = JSON.stringify(chosen(scene.query)) === JSON.stringify(part) ? found : null;
    const content = [
      top,
      card("Hops", hops(subject, audits, mirrors)),
      h("div", {}, charts),
      h("div", { id: "window" }, audit && chosenWindow(scene, audit, group, windows, read)),
      h("div", {}, named.length > 0 && card("The latest findings", findings(named, linkOf))),
    ];
    return { title: `${topic}: ${plain(about.word)}`, content };
  };
}
