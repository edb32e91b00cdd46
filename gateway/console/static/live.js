// Asks for the page again and changes only what differs, so focus, scroll and open details stay.
"use strict";

const EVERY_MS = 3000;
const PATIENCE_MS = 8000;
const GIVE_UP_MS = 20000;
// A slow page is asked for less often, so one tab takes at most a tenth of the console's time.
const REST_PER_WORK = 9;

const main = document.getElementById("main");
const toggle = document.getElementById("live");
const stale = document.getElementById("stale");
let isPaused = false;
let isAsking = false;
let freshAt = new Date();
let timer;

function isBeingRead(element) {
  return element.matches(":hover, :focus-within") || element.getBoundingClientRect().top < 0;
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function beforeNodeMorphed(shown, fresh) {
  if (!(shown instanceof Element)) return !isSelected(shown);
  if (shown.dataset.chart && fresh.dataset.chart) {
    shown.dataset.chart = fresh.dataset.chart;
    return false;
  }
  return !("stillWhileRead" in shown.dataset && isBeingRead(shown));
}

function show(page) {
  const fresh = page.getElementById("main");
  // A page that had failed has come back as a form, which nothing may rewrite from now on.
  if (!("live" in fresh.dataset)) return location.reload();
  document.title = page.title;
  Idiomorph.morph(main, [...fresh.childNodes], {
    morphStyle: "innerHTML",
    callbacks: { beforeNodeMorphed, beforeAttributeUpdated: (name) => name !== "open" },
  });
  delete main.dataset.unsure;
  window.drawCharts?.();
  freshAt = new Date();
}

// Returns what went wrong, if anything did.
async function ask() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    if (response.status === 401) location.reload();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok) return page.querySelector("main p")?.textContent ?? "It was refused.";
    if (!isPaused) show(page);
    return "";
  } catch {
    return "The gateway is not answering.";
  }
}

async function refresh() {
  clearTimeout(timer);
  if (isPaused || isAsking || document.hidden) return;
  isAsking = true;
  const startedAt = performance.now();
  const waiting = setTimeout(warn, PATIENCE_MS, "The gateway is slow to answer.");
  // As in a tab that was hidden, or on a machine that slept.
  if (new Date() - freshAt > 2 * GIVE_UP_MS) warn("Asking again.");
  const trouble = await ask();
  clearTimeout(waiting);
  isAsking = false;
  warn(trouble);
  const restMs = Math.min((performance.now() - startedAt) * REST_PER_WORK, GIVE_UP_MS);
  timer = setTimeout(refresh, Math.max(EVERY_MS, restMs));
}

function warn(trouble) {
  stale.hidden = !trouble;
  const warning = `Not updated since ${freshAt.toISOString().slice(11, 19)} UTC. ${trouble}`;
  if (trouble && stale.textContent !== warning) stale.textContent = warning;
  label();
}

// Old figures must never pass for live ones. The next update puts all of this back.
function doubtHealth() {
  main.dataset.unsure = "";
  const health = document.getElementById("health");
  if (!health) return;
  const headline = `Unknown since ${freshAt.toISOString().slice(11, 16)} UTC`;
  health.querySelector(".headline").textContent = headline;
  health.querySelector(".seal").replaceChildren("?");
  document.title = `${headline} · Understudy`;
}

function label() {
  if (isPaused || !stale.hidden) doubtHealth();
  toggle.textContent = isPaused ? "Paused" : stale.hidden ? "Live" : "Stale";
  toggle.title = isPaused ? "Resume updates" : "Pause updates";
  toggle.dataset.state = toggle.textContent;
}

if ("live" in main.dataset) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    isPaused = !isPaused;
    label();
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  label();
  timer = setTimeout(refresh, EVERY_MS);
}
