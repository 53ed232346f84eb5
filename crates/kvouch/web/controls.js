// What the reader can do. The listeners are the document's, so that any element can be drawn anew.

import { fetchText } from "./api.js";
import { h } from "./dom.js";
import { amended, here, instant, link, period } from "./route.js";

const THEME = "kvouch-theme";

/** @param {string} name @param {string} text */
function save(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  /** @type {HTMLElement} */ (h("a", { href, download: name })).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {string} text */
function say(text) {
  const toast = h("p.toast", { role: "status" }, text);
  document.body.append(toast);
  setTimeout(() => toast.remove(), 2500);
}

/** @param {string} text */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    say("Copied");
  } catch {
    // Only a page over HTTPS or on loopback has a clipboard.
    prompt("Copy this:", text);
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME, dataset.theme);
}

/** @param {{follow: () => void, useToken: (token: string | null) => void, now: () => number}} page */
export function listen({ follow, useToken, now }) {
  const theme = localStorage.getItem(THEME);
  if (theme) document.documentElement.dataset.theme = theme;

  /** @type {Record<string, (button: HTMLElement) => unknown>} */
  const actions = {
    theme: switchTheme,
    skip: () => document.querySelector("main")?.focus(),
    share: () => copy(new URL(amended({ until: instant(period(here().query, now()).until) }), location.href).href),
    contract: () => save("contract.yaml", document.getElementById("contract")?.textContent ?? ""),
    // The evidence is saved as it came, since its digest covers numbers that JavaScript would round.
    evidence: ({ dataset: { run = "" } }) =>
      fetchText(`recoveries/${encodeURIComponent(run)}/evidence`).then(
        (text) => save(`${run}.evidence.json`, text),
        (error) => say(`The evidence could not be fetched: ${error.message}`),
      ),
    leave: () => useToken(null),
  };
  document.addEventListener("click", ({ target }) => {
    const button = target instanceof Element ? target.closest("button") : null;
    if (button?.dataset.copy) copy(button.dataset.copy);
    else if (button?.dataset.action) actions[button.dataset.action](button);
  });

  document.addEventListener("input", ({ target }) => {
    if (!(target instanceof HTMLInputElement || target instanceof HTMLSelectElement) || target.type === "password")
      return;
    const changes = { [target.name]: target.value };
    if (target.name === "q" && here().path !== "") location.hash = link("", changes);
    // Typing must not add an entry to the browser's history for each letter.
    else
      history.replaceState(
        null,
        "",
        amended({ ...changes, after: null, ...(target.name === "group" && { window: null, finding: null }) }),
      );
    follow();
  });

  document.addEventListener("submit", (event) => {
    event.preventDefault();
    const field = /** @type {HTMLFormElement} */ (event.target).querySelector("input");
    const token = field?.value.trim() || null;
    if (field) field.value = "";
    useToken(token);
  });

  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    document.getElementById("search")?.focus();
  });
}
