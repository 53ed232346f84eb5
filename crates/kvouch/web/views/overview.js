// Everything that is watched, worst first. The server counts, searches and sorts groups and topics, and sends only the
// worst. Audits, mirrors, tables and runs are few, and are loaded whole.

/** @import { Alert, Audit, Lag, Mirror, Overview, Run, Scene, TroubledTopic, View, WatchedTable, Worst } from "../shapes.js" */
/** @import { Concern } from "./concerns.js" */

import { all, ask, MOST_ITEMS, Refusal } from "../api.js";
import { h } from "../dom.js";
import { badge, card, command, left, moreNote, note, rowsWanted, some, table, trust } from "../parts/blocks.js";
import { doubt } from "../parts/frame.js";
import { amended, link } from "../route.js";
import { rank, runWord, tone, worst } from "../verdicts.js";
import { count, counted, fits, plain, span } from "../words.js";
import { merged, ofAlert, ofAudit, ofLag, ofMirror, ofRun, ofTable, ofTopic, worstFirst } from "./concerns.js";
import { backlog } from "./group.js";

/** Each area's title, and its word and text while it has nothing. */
const AREAS = {
  deadlines: ["Deadlines", "not_watched", "No group has commits"],
  hidden: ["Hidden data", "ok", "No partition hides records"],
  delivery: ["Delivery", "not_watched", "No audit, mirror or table is watched"],
  recoveries: ["Recoveries", "none_open", "No run is open"],
};

/**
 * So many lines of one area have one word, and so many of those fit the search.
 * @typedef {{area: string, word: string, isAlert?: boolean, total: number, matching: number}} Tally
 */

/** @param {{word: string}} line */
const needsAttention = ({ word }) => rank(word) <= rank("warning");

/** @param {Tally[]} tallies @param {"total" | "matching"} figure */
const sum = (tallies, figure) => tallies.reduce((soFar, one) => soFar + one[figure], 0);

/** @param {string} area @param {Worst<unknown>} list @returns {Tally[]} */
function talliesOf(area, { totals, matching }, isAlert = false) {
  return Object.entries(totals).map(([word, total]) => ({ area, word, isAlert, total, matching: matching[word] ?? 0 }));
}

/**
 * The alerts that no line of their subject stands for. A milder line does not, nor does a run that is merely open.
 * @param {Alert[]} alerts @param {Concern[]} concerns @param {Run[]} runs @param {number} now
 */
function unreported(alerts, concerns, runs, now) {
  const subject = (/** @type {Concern} */ { href }) => href.replace(/&group=[^&]*/, "");
  const lines = Map.groupBy(concerns, subject);
  const lost = runs.filter((run) => run.state !== "closed" && tone(runWord(run, now)) === "bad");
  return alerts.flatMap((alert) => {
    const own = ofAlert(alert);
    const isReported =
      own.area === "recoveries"
        ? lost.some((run) => run.cluster === alert.cluster && run.topic === alert.topic)
        : lines.get(subject(own))?.some((one) => rank(one.word) <= rank(own.word));
    return isReported ? [] : [own];
  });
}

/** @param {Scene} scene @param {keyof typeof AREAS} area @param {Tally[]} own @param {boolean} isBlind */
function tile(scene, area, own, isBlind) {
  const [title, idle, nothing] = AREAS[area];
  const word = worst(
    [
      worst(
        own.map((one) => one.word),
        idle,
      ),
      ...(isBlind ? ["unknown"] : []),
    ],
    idle,
  );
  const [watched, troubled] = [sum(own, "total"), sum(own.filter(needsAttention), "total")];
  const isChosen = scene.query.get("only") === area;
  const isAmong = area !== "hidden" && own.every((one) => !one.isAlert);
  const calm = watched ? `${count(watched)} watched` : nothing;
  const text = troubled
    ? `${count(troubled)}${isAmong ? ` of ${count(watched)}` : ""} ${troubled === 1 ? "needs" : "need"} attention`
    : isBlind
      ? "Not all can be seen"
      : calm;
  const attributes = { href: amended({ only: isChosen ? null : area }), "aria-current": isChosen && "true" };
  return h(
    `a.tile.${tone(word)}`,
    attributes,
    h("span.kind", {}, title),
    badge(word, word === "page" || word === "ticket" ? "alert firing" : undefined),
    h("span.note", {}, text),
  );
}

/** @param {Scene} scene @param {Concern} concern */
function line(scene, concern) {
  const [place, typed] = [scene.clusters.length > 1 && h("span.note", {}, `on ${concern.cluster}`), concern.command()];
  return h(
    `li.concern.${tone(concern.word)}`,
    {},
    h(
      "div",
      {},
      h("div.headline", {}, h("a", { href: concern.href }, concern.name), badge(concern.word, concern.label), place),
      h("p.reason", {}, concern.reason),
      concern.advice && h("p.advice", {}, h("strong", {}, "What to do: "), concern.advice),
      typed && command(typed),
    ),
    concern.figure && h("p.big", {}, h("strong", {}, concern.figure[0]), h("span", {}, concern.figure[1])),
  );
}

/** @param {Scene} scene @param {[Concern, Lag][]} shown @param {number} total */
function groupTable(scene, shown, total) {
  const row = (/** @type {[Concern, Lag]} */ [{ href, word, seconds, cluster }, lag]) => [
    h("a", { href }, lag.group_id),
    [lag.topic, scene.clusters.length > 1 && h("span.note", {}, ` on ${cluster}`)],
    badge(word),
    plain(lag.status),
    backlog(lag),
    span(lag.oldest_unread_age_seconds),
    span(lag.drain_eta_seconds),
    left(seconds),
  ];
  return card(
    "Groups",
    table(["Group", "Topic", "Verdict", "Status", ">Waiting", ">Oldest", ">Done in", ">Time left"], shown.map(row)),
    moreNote(shown.length, total, "groups", MOST_ITEMS),
  );
}

/** @param {Scene} scene @param {Concern[]} concerns */
function calmTable(scene, concerns) {
  const [shown, more] = some(concerns, scene.query, "topics");
  const row = (/** @type {Concern} */ one) => [h("a", { href: one.href }, one.name), badge(one.word), one.reason];
  return card("Delivery and recoveries", table(["What", "Verdict", "Why"], shown.map(row)), more);
}

/** @param {number} troubled @param {boolean} isBlind @param {boolean} isBare */
function headline(troubled, isBlind, isBare) {
  if (troubled) return `${counted(troubled, "thing")} ${troubled === 1 ? "needs" : "need"} attention`;
  if (isBare) return "No consumer group is seen yet";
  return isBlind ? "Not all can be seen" : "Nothing needs attention";
}

/** @type {View} */
export async function overview(query) {
  const [cluster, search] = [query.get("cluster"), (query.get("q") ?? "").trim()];
  const [mostLines, mostGroups] = [rowsWanted(query, "rows", 8), rowsWanted(query, "groups")].map((wanted) =>
    Math.min(wanted, MOST_ITEMS),
  );
  // A store that is down must not hide what the sweeps have found.
  const unknownRuns = (/** @type {unknown} */ error) => (error instanceof Refusal ? null : Promise.reject(error));
  const [groups, topics, audits, mirrors, tables, runs, alerts] =
    /** @type {[Overview<Lag>, Overview<TroubledTopic>, Audit[], Mirror[], WatchedTable[], Run[] | null, Alert[]]} */ (
      await Promise.all([
        ask("overview/groups", { cluster, q: search, limit: Math.max(mostLines, mostGroups) }),
        ask("overview/topics", { cluster, q: search, limit: mostLines }),
        all("audits", { cluster }),
        all("mirrors", { cluster }),
        all("tables", { cluster }),
        all("recoveries", { cluster }).catch(unknownRuns),
        all("overview/alerts", { cluster, is: "firing" }),
      ])
    );
  const groupTallies = talliesOf("deadlines", groups.reports);
  const fromServer = [
    ...groupTallies,
    ...talliesOf("deadlines", groups.alerts, true),
    ...talliesOf("hidden", topics.reports),
    ...talliesOf("hidden", topics.alerts, true),
  ];
  const fitsSearch = (/** @type {Concern} */ one) => fits(search, one.name);

  return (scene) => {
    const only = scene.query.get("only");
    const fitsArea = (/** @type {{area: string}} */ { area }) => !only || area === only;
    const lags = groups.reports.items.map((lag) => /** @type {[Concern, Lag]} */ ([ofLag(scene, lag), lag]));
    const deliveries = [
      ...audits.map((one) => ofAudit(scene, one)),
      ...mirrors.map((one) => ofMirror(scene, one)),
      ...tables.map((one) => ofTable(scene, one)),
    ];
    const [open, closed] = [false, true].map((isClosed) =>
      (runs ?? []).filter((run) => (run.state === "closed") === isClosed).map((run) => ofRun(scene, run)),
    );
    const others = [...deliveries, ...open, ...unreported(alerts, deliveries, runs ?? [], scene.now)];
    const tallies = fromServer.concat(others.map((one) => ({ ...one, total: 1, matching: Number(fitsSearch(one)) })));
    const troubled = tallies.filter(needsAttention);

    const isBlind = scene.clusters.some((one) => doubt(one) && (!cluster || one.cluster === cluster));
    const isBare = !tallies.length && scene.clusters.every((one) => one.reachable && !one.stale);
    const title = headline(sum(troubled, "total"), isBlind || !runs, isBare);
    const lines = merged([
      lags.map(([concern]) => concern),
      groups.alerts.items.map((one) => ({ ...ofAlert(one), area: "deadlines" })),
      topics.reports.items.map((one) => ofTopic(scene, one)),
      topics.alerts.items.map((one) => ({ ...ofAlert(one), area: "hidden" })),
      ...Map.groupBy(others.filter(fitsSearch).sort(worstFirst), (one) => one.area).values(),
    ]);
    const shown = lines.filter((one) => needsAttention(one) && fitsArea(one)).slice(0, mostLines);
    const [matching, listed] = [troubled, groupTallies].map((own) => sum(own.filter(fitsArea), "matching"));
    const calm = [...deliveries, ...open]
      .filter((one) => !needsAttention(one))
      .concat(closed.reverse())
      .filter((one) => fitsArea(one) && fitsSearch(one));
    const tiles = /** @type {(keyof typeof AREAS)[]} */ (Object.keys(AREAS)).map((area) =>
      tile(
        scene,
        area,
        tallies.filter((one) => one.area === area),
        { deadlines: isBlind, hidden: isBlind, delivery: isBlind && deliveries.length > 0, recoveries: !runs }[area],
      ),
    );
    const found = `${counted(matching, "such thing")}, and ${counted(listed, "group")}, ${matching + listed === 1 ? "fits" : "fit"} the filter. `;
    const content = [
      h("h1.lead", {}, trust.isCurrent ? title : `Last known: ${title.toLowerCase()}`),
      h("nav.tiles", { "aria-label": "Areas" }, tiles),
      h(
        "div",
        {},
        (search || only || cluster) && note(found, h("a", { href: link("", { q: null, only: null }) }, "Show all")),
      ),
      h(
        "ol.concerns",
        {},
        shown.map((one) => line(scene, one)),
      ),
      h(
        "div",
        {},
        moreNote(shown.length, matching, "rows", MOST_ITEMS),
        isBare &&
          note(
            "kvouch shows a consumer group once it has committed an offset. Give ",
            h("code", {}, "serve"),
            " an SLA to judge its deadline.",
          ),
      ),
      h("div", {}, listed > 0 && groupTable(scene, lags.slice(0, mostGroups), listed)),
      h("div", {}, calm.length > 0 && calmTable(scene, calm)),
    ];
    return { title, content };
  };
}
