// Everything that is watched, worst first.

/** @import { Alert, Audit, Lag, Mirror, Partition, Run, Scene, View } from "../shapes.js" */
/** @import { Concern } from "./concerns.js" */

import { all, Refusal } from "../api.js";
import { h } from "../dom.js";
import { badge, card, command, left, note, some, table, trust } from "../parts/blocks.js";
import { doubt } from "../parts/frame.js";
import { amended, link } from "../route.js";
import { rank, runWord, tone, worst } from "../verdicts.js";
import { count, counted, plain, span } from "../words.js";
import { ofAlert, ofAudit, ofLag, ofMirror, ofPartitions, ofRun, worstFirst } from "./concerns.js";
import { backlog } from "./group.js";

/** Each area's title, and its word and text while it has nothing. */
const AREAS = {
  deadlines: ["Deadlines", "not_watched", "No group has commits"],
  hidden: ["Hidden data", "ok", "No partition hides records"],
  delivery: ["Delivery", "not_watched", "No audit or mirror is set up"],
  recoveries: ["Recoveries", "none_open", "No run is open"],
};

/** @param {Concern} concern */
const needsAttention = ({ word }) => rank(word) <= rank("warning");

/**
 * The alerts that no line of their subject stands for. A milder line does not, nor does a run that is merely open.
 * @param {Alert[]} alerts @param {Concern[]} concerns @param {Run[]} runs @param {number} now
 */
function untold(alerts, concerns, runs, now) {
  const subject = (/** @type {Concern} */ { area, href }) =>
    href.replace(area === "delivery" ? /&group=[^&]*/ : /&partition=[^&]*/, "");
  const lines = Map.groupBy(concerns, subject);
  const lost = runs.filter((run) => run.state !== "closed" && tone(runWord(run, now)) === "bad");
  return alerts.flatMap((alert) => {
    const own = ofAlert(alert);
    const isTold =
      own.area === "recoveries"
        ? lost.some((run) => run.cluster === alert.cluster && run.topic === alert.topic)
        : lines.get(subject(own))?.some((one) => rank(one.word) <= rank(own.word));
    return isTold ? [] : [own];
  });
}

/** @param {Scene} scene @param {keyof typeof AREAS} area @param {Concern[]} own @param {boolean} isBlind */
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
  const [troubled, isChosen] = [own.filter(needsAttention).length, scene.query.get("only") === area];
  const isAmong = area !== "hidden" && own.every((one) => !one.isAlert);
  const calm = own.length ? `${count(own.length)} watched` : nothing;
  const text = troubled
    ? `${count(troubled)}${isAmong ? ` of ${count(own.length)}` : ""} ${troubled === 1 ? "needs" : "need"} attention`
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

/** @param {Scene} scene @param {[Concern, Lag][]} groups */
function groupTable(scene, groups) {
  const [shown, more] = some(groups, scene.query, "groups");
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
    more,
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
  const cluster = query.get("cluster");
  // A store that is down must not hide what the sweeps have found.
  const unknownRuns = (/** @type {unknown} */ error) => (error instanceof Refusal ? null : Promise.reject(error));
  const [lags, partitions, audits, mirrors, runs, alerts] =
    /** @type {[Lag[], Partition[], Audit[], Mirror[], Run[] | null, Alert[]]} */ (
      await Promise.all([
        all("lag", { cluster, partitions: "false" }),
        all("partitions", { cluster, is: "violation,unknown,warning" }),
        all("audits", { cluster }),
        all("mirrors", { cluster }),
        all("recoveries", { cluster }).catch(unknownRuns),
        all("alerts", { cluster, is: "firing" }),
      ])
    );
  const byTopic = Map.groupBy(partitions, (one) => `${one.cluster}/${one.topic}`);

  return (scene) => {
    const [search, only] = [(scene.query.get("q") ?? "").trim().toLowerCase(), scene.query.get("only")];
    const groups = lags.map((lag) => /** @type {[Concern, Lag]} */ ([ofLag(scene, lag), lag]));
    const others = [...audits.map((one) => ofAudit(scene, one)), ...mirrors.map((one) => ofMirror(scene, one))];
    const [open, closed] = [false, true].map((isClosed) =>
      (runs ?? []).filter((run) => (run.state === "closed") === isClosed).map((run) => ofRun(scene, run)),
    );
    const concerns = [
      ...groups.map(([concern]) => concern),
      ...[...byTopic.values()].map((own) => ofPartitions(scene, own)),
      ...others,
      ...open,
    ];
    concerns.push(...untold(alerts, concerns, runs ?? [], scene.now));
    const troubled = concerns.filter(needsAttention);

    const fits = (/** @type {Concern} */ one) =>
      (!only || one.area === only) && `${one.name} ${one.cluster}`.toLowerCase().includes(search);
    const isBlind = scene.clusters.some((one) => doubt(one) && (!cluster || one.cluster === cluster));
    const isBare = !concerns.length && scene.clusters.every((one) => one.reachable && !one.stale);
    const title = headline(troubled.length, isBlind || !runs, isBare);
    const matching = troubled.filter(fits).sort(worstFirst);
    const [shown, more] = some(matching, scene.query, "rows", 8);
    const listed = groups.filter(([concern]) => fits(concern)).sort(([one], [other]) => worstFirst(one, other));
    const calm = [...others, ...open]
      .filter((one) => !needsAttention(one))
      .concat(closed.reverse())
      .filter(fits);
    const tiles = /** @type {(keyof typeof AREAS)[]} */ (Object.keys(AREAS)).map((area) =>
      tile(
        scene,
        area,
        concerns.filter((one) => one.area === area),
        { deadlines: isBlind, hidden: isBlind, delivery: isBlind && others.length > 0, recoveries: !runs }[area],
      ),
    );
    const found = `${counted(matching.length, "such thing")}, and ${counted(listed.length, "group")}, ${matching.length + listed.length === 1 ? "fits" : "fit"} the filter. `;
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
        more,
        isBare &&
          note(
            "kvouch shows a consumer group once it has committed an offset. Give ",
            h("code", {}, "serve"),
            " an SLA to judge its deadline.",
          ),
      ),
      h("div", {}, listed.length > 0 && groupTable(scene, listed)),
      h("div", {}, calm.length > 0 && calmTable(scene, calm)),
    ];
    return { title, content };
  };
}
