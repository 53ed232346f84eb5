// Loads the view that the address names, again and again, and keeps the page drawn.

/** @import { Cluster, Drawing, Scene, Session, View } from "./shapes.js" */

import { all, ask, keepToken, Refusal } from "./api.js";
import { listen } from "./controls.js";
import { h, patch } from "./dom.js";
import { blank, trust } from "./parts/blocks.js";
import { frame, signIn } from "./parts/frame.js";
import { here } from "./route.js";
import { delivery } from "./views/delivery.js";
import { group } from "./views/group.js";
import { overview } from "./views/overview.js";
import { partition } from "./views/partition.js";
import { recovery } from "./views/recovery.js";
import { tables } from "./views/table.js";

/** @type {Map<string, View>} */
const VIEWS = new Map([
  ["", overview],
  ["group", group],
  ["partition", partition],
  ["delivery", delivery],
  ["table", tables],
  ["recovery", recovery],
]);
const PAUSE_SECONDS = { least: 1, most: 5 };
/** An answer that is this much overdue is not trusted, even if no request has failed yet. */
const PATIENCE_MILLIS = 15_000;
/** The parameters that change nothing of what is loaded. */
const LOCAL = ["only", "zone", "topics"];
/** The parameters that choose a part of one subject. The last answer stays on the screen while the next is loaded. */
const PARTS = ["q", "rows", "groups", "range", "until", "find", "outcome", "after", "window", "end", "finding"];

/**
 * @typedef {object} Loaded
 * @property {string} subject
 * @property {Cluster[]} clusters
 * @property {(scene: Scene) => Drawing} draw
 * @property {number} at By this browser's clock.
 * @property {number} skew How far the server's clock is ahead of that.
 */

/**
 * `cause` is what the server has said of its own trouble, and `isSigningIn` that a token has had no answer yet.
 * @type {{session: Session | null, loaded: Loaded | null, isDown: boolean, cause: string | null, isSigningIn: boolean}}
 */
const state = { session: null, loaded: null, isDown: false, cause: null, isSigningIn: false };
let [turn, timer] = [0, 0];

/** What is shown of one subject must never stand for another. @param {string[]} ignored */
function subject(ignored = [...LOCAL, ...PARTS]) {
  const { path, query } = here();
  return JSON.stringify([path, [...query].filter(([name]) => !ignored.includes(name))]);
}

/** @param {string} title @param {string} text @returns {() => Drawing} */
function apology(title, text) {
  return () => ({ title, content: blank(title, text, " ", h("a", { href: "#/" }, "To the overview")) });
}

/** @returns {Promise<Loaded>} */
async function fetchView() {
  const [{ path, query }, about] = [here(), subject()];
  /** @type {Cluster[]} */
  const clusters = await all("clusters");
  // A view that waits for a failing store may not answer in time.
  state.cause = clusters.flatMap((one) => one.warnings).find((warning) => /\bstore\b/.test(warning)) ?? null;
  const [at, swept] = [Date.now(), clusters.find((one) => one.observed_at)];
  const skew = swept ? Date.parse(swept.observed_at ?? "") + 1000 * (swept.age_seconds ?? 0) - at : 0;
  const loading = VIEWS.get(path)?.(query, at + skew) ?? Promise.resolve(apology("There is no such page", ""));
  const draw = await loading.catch((error) => {
    if (error instanceof Refusal) return apology("This can't be shown", `The server says: ${error.message}.`);
    throw error;
  });
  return { subject: about, clusters, draw, at, skew };
}

async function load() {
  const own = ++turn;
  clearTimeout(timer);
  try {
    /** @type {Session} */
    const session = await ask("session").catch((error) => {
      state.cause = null;
      throw error;
    });
    const loaded = session.needs_token && !session.signed_in ? null : await fetchView();
    if (own === turn) Object.assign(state, { session, loaded, isDown: false, isSigningIn: false });
  } catch (error) {
    if (error instanceof Refusal) state.cause = error.message;
    if (own === turn) state.isDown = true;
  }
  if (own !== turn) return;
  const polls = (state.loaded?.clusters ?? []).map((one) => one.poll_interval_seconds ?? PAUSE_SECONDS.least);
  timer = setTimeout(load, 1000 * Math.max(PAUSE_SECONDS.least, Math.min(PAUSE_SECONDS.most, ...polls)));
  show();
}

function show() {
  const { session, loaded } = state;
  const isDown = state.isDown || (loaded !== null && Date.now() - loaded.at > PATIENCE_MILLIS);
  const room = document.querySelector("main")?.clientWidth ?? innerWidth;
  /** @type {Scene} */
  const scene = {
    query: here().query,
    clusters: loaded?.clusters ?? [],
    now: Date.now() + (loaded?.skew ?? 0),
    width: Math.max(260, room - 74),
  };
  trust.isCurrent = !isDown;
  /** @type {Drawing} */
  let drawing = {
    title: "Loading",
    content: h("p.blank", { role: "status" }, isDown ? "Nothing can be shown." : "Loading…"),
  };
  if (session?.needs_token && !session.signed_in) drawing = signIn(state.isSigningIn);
  else if (loaded?.subject === subject()) drawing = loaded.draw(scene);
  document.title = `${isDown ? "No answer" : drawing.title} · kvouch`;
  const app = document.getElementById("app");
  if (app)
    patch(
      app,
      frame(scene, { isDown, cause: state.cause, answeredAt: loaded && loaded.at + loaded.skew }, drawing.content),
    );
}

/** Signing out takes the data off the screen at once, whether or not the server answers. @param {string | null} token */
function useToken(token) {
  keepToken(token);
  const session = state.session && { ...state.session, signed_in: false };
  Object.assign(state, { session, loaded: null, isSigningIn: token !== null });
  show();
  load();
}

const openPart = () => here().query.get("finding") ?? here().query.get("window");
let [asked, shown, opened] = [subject(LOCAL), here().path, openPart()];
function follow() {
  show();
  // A window opens beneath the charts, which may be out of sight.
  if (opened !== openPart()) document.querySelector("#window h2")?.scrollIntoView({ block: "center" });
  if (shown !== here().path) {
    scrollTo(0, 0);
    if (!(document.activeElement instanceof HTMLInputElement))
      document.querySelector("main")?.focus({ preventScroll: true });
  }
  if (asked !== subject(LOCAL)) load();
  [asked, shown, opened] = [subject(LOCAL), here().path, openPart()];
}

listen({ follow, useToken, now: () => Date.now() + (state.loaded?.skew ?? 0) });
addEventListener("hashchange", follow);
addEventListener("resize", show);
// A browser slows a hidden tab's timers down.
document.addEventListener("visibilitychange", () => document.hidden || load());
setInterval(show, 1000);
show();
load();
