// What is around every view: the search, the age of the data, the time zone, and whatever puts all of it in doubt.

/** @import { Child } from "../dom.js" */
/** @import { Cluster, Drawing, Scene } from "../shapes.js" */

import { hasToken } from "../api.js";
import { h } from "../dom.js";
import { amended, link, period, RANGES } from "../route.js";
import { clock, localZone, span, zone } from "../words.js";
import { choice, note } from "./blocks.js";

/** Why a cluster's answer is not the whole truth, if it is not. @param {Cluster} cluster */
export function doubt({ observed_at, stale, reachable, incomplete }) {
  if (!observed_at) return "has not been swept yet";
  if (stale) return "has had no sweep lately, so every figure is unknown";
  if (!reachable) return "does not answer";
  return incomplete ? "may have groups or topics that are not shown" : null;
}

/** @param {Cluster} cluster */
function warning(cluster) {
  const why = doubt(cluster);
  const words = [
    h("strong", {}, `Cluster ${cluster.cluster} ${why ?? "has warnings"}. `),
    cluster.warnings.slice(0, 3).join("; "),
  ];
  return (why || cluster.warnings.length > 0) && h(`p.banner.${why ? "unknown" : "warn"}`, {}, words);
}

/** @param {Scene} scene */
function age({ clusters, now }) {
  const oldest = Math.min(...clusters.map((one) => Date.parse(one.observed_at ?? "")));
  return Number.isFinite(oldest) ? `Data ${span(Math.max(0, Math.round((now - oldest) / 1000)))} old` : "No data yet";
}

/** @param {Scene} scene @param {{isDown: boolean, cause: string | null, answeredAt: number | null}} server @param {Child} content */
export function frame(scene, { isDown, cause, answeredAt }, content) {
  const { query, now } = scene;
  const { name, until, isLive } = period(query, now);
  /** @type {[string, string][]} */
  const zones =
    localZone() === "UTC"
      ? [["", "UTC"]]
      : [
          ["", localZone()],
          ["UTC", "UTC"],
        ];
  const button = (/** @type {string} */ action, /** @type {string} */ text) =>
    h("button", { type: "button", "data-action": action }, text);
  const silence = answeredAt
    ? `What you see is from ${clock(answeredAt)}, and may no longer hold.`
    : "Nothing is known.";
  return h(
    isDown ? "div.distrusted" : "div",
    { id: "app" },
    h("button.skip", { type: "button", "data-action": "skip" }, "Skip to the content"),
    h(
      "header",
      {},
      h("a.brand", { href: link("") }, h("img", { src: "page/icon.svg", alt: "", width: 24, height: 24 }), "kvouch"),
      h("input", {
        id: "search",
        name: "q",
        type: "search",
        value: query.get("q") ?? "",
        placeholder: "Search groups, topics and runs  /",
        "aria-label": "Search",
        autocomplete: "off",
      }),
      h(
        "div.tools",
        {},
        h("span.age", {}, age(scene)),
        choice(
          "range",
          "Time range",
          Object.keys(RANGES).map((key) => [key, span(RANGES[key])]),
          name,
        ),
        choice("zone", "Time zone", zones, zone() === localZone() ? "" : "UTC"),
        button("share", "Copy link"),
        button("theme", "Theme"),
        hasToken() && button("leave", "Sign out"),
      ),
    ),
    h(
      "main",
      { tabindex: -1 },
      h(
        "div",
        { role: "alert" },
        isDown &&
          h(
            "p.banner.bad",
            {},
            h("strong", {}, cause ? `The server says: ${cause}. ` : "The server does not answer. "),
            silence,
            " Trying again.",
          ),
      ),
      h(
        "div",
        {},
        !isDown && scene.clusters.map(warning),
        !isLive &&
          h(
            "p.banner.neutral",
            {},
            `Charts end at ${clock(until)}. Verdicts are those of now. `,
            h("a", { href: amended({ until: null }) }, "Follow the present"),
          ),
      ),
      h("div.view", {}, content),
    ),
  );
}

/** @param {boolean} isWaiting For the answer to a token. @returns {Drawing} */
export function signIn(isWaiting) {
  const field = h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" });
  const form = h(
    "form.card.sign-in",
    {},
    h("h1", {}, "Sign in"),
    note("This server needs a token. One that may only read will do. It is kept until you close this tab."),
    h("label", { for: "token" }, "Token"),
    field,
    h("button.primary", { type: "submit" }, isWaiting ? "Signing in…" : "Sign in"),
    hasToken() && !isWaiting && h("p.banner.bad", { role: "alert" }, "The server does not know that token."),
  );
  return { title: "Sign in", content: form };
}
