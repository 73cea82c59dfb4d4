// Keeps the parts of a page that have the class "live" up to date. Every page works without it.
"use strict";

const INTERVAL_MS = 2500;
const LATE_MS = 10000;
const TIMEOUT_MS = 60000;
const FOCUSABLE = "a, button, [tabindex]";

const main = document.getElementById("content");
const liveness = document.getElementById("liveness");
const pause = document.getElementById("pause");
let isPaused = false;
let isPointerDown = false;
let failure = null;
let updatedAt = Date.now();

// After a form has failed, the address is that of its action, which cannot be fetched again.
if (main.dataset.address) history.replaceState(null, "", main.dataset.address);
// Not location.href, which may hold a password and would then be refused.
const here = location.origin + location.pathname + location.search;

function hasSelection() {
  const selection = getSelection();
  const parts = [...document.querySelectorAll(".live")];
  return !selection.isCollapsed && parts.some((part) => selection.containsNode(part, true));
}

function showLiveness() {
  if (!liveness) return;
  const ageMs = Date.now() - updatedAt;
  const age = `${Math.round(ageMs / 1000)} s old`;
  const [text, tone] = isPaused ? [`Paused, ${age}`, "warn"]
    : hasSelection() ? ["Paused while text is selected", "warn"]
    : failure !== null || ageMs > LATE_MS ? [`Out of date, ${age}`, "bad"]
    : ["Live", "good"];
  if (liveness.textContent !== text) liveness.textContent = text;
  liveness.className = `badge ${tone}`;
  pause.hidden = false;
  pause.textContent = isPaused ? "Resume" : "Pause";
}

// The keyboard's focus goes to the same link, or else to the element in the same place.
function replace(part, fresh) {
  if (!fresh || part.innerHTML === fresh.innerHTML) return;
  const focused = document.activeElement;
  const place = [...part.querySelectorAll(FOCUSABLE)].indexOf(focused);
  const lefts = [...part.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
  part.replaceChildren(...fresh.childNodes);
  part.querySelectorAll(".scroll").forEach((each, at) => (each.scrollLeft = lefts[at] ?? 0));
  if (place < 0) return;
  const candidates = [...part.querySelectorAll(FOCUSABLE)];
  const isSame = (each) => each.href && each.href === focused.href;
  const atPlace = candidates[place];
  const heir = atPlace && isSame(atPlace) ? atPlace : candidates.find(isSame) ?? atPlace;
  heir?.focus({ preventScroll: true });
}

function staleNotice(cause) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad" });
  notice.setAttribute("role", "alert");
  notice.textContent = `These figures are out of date. ${cause}`;
  return notice;
}

async function load(source) {
  try {
    const response = await fetch(source, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.ok) return { page };
    const cause = page.querySelector("main > .notice")?.textContent;
    return { cause: cause ?? `The answer has status ${response.status}.` };
  } catch {
    return { cause: "The console does not answer." };
  }
}

// Replacing a part between the press and the release of a button would swallow the click.
const isHeld = () => isPaused || isPointerDown || hasSelection();

async function refreshPage() {
  const { page, cause } = await load(here);
  const warnings = document.getElementById("warnings");
  if (isHeld()) return;
  failure = cause ?? null;
  if (!page) return warnings.replaceChildren(staleNotice(cause));
  for (const part of [warnings, ...document.querySelectorAll(".live:not([data-source])")]) {
    replace(part, page.getElementById(part.id));
  }
  updatedAt = Date.now();
}

async function refreshPart(part) {
  const { page, cause } = await load(location.origin + part.dataset.source);
  if (isHeld()) return;
  if (page) replace(part, page.getElementById(part.id));
  else part.replaceChildren(`Not known. ${cause}`);
}

async function reloadOnceItWorks() {
  if ((await load(here)).page) location.replace(here);
}

async function repeat(job, firstWaitMs = INTERVAL_MS) {
  for (let waitMs = firstWaitMs; ; waitMs = INTERVAL_MS) {
    await new Promise((resolve) => setTimeout(resolve, waitMs));
    if (!document.hidden && !isPaused) await job();
    showLiveness();
  }
}

if (liveness) {
  pause.addEventListener("click", () => {
    isPaused = !isPaused;
    showLiveness();
  });
  document.addEventListener("selectionchange", showLiveness);
  for (const name of ["pointerdown", "pointerup", "pointercancel", "pointermove"]) {
    document.addEventListener(name, (event) => (isPointerDown = event.buttons === 1));
  }
  showLiveness();
  setInterval(showLiveness, 1000);
  repeat(refreshPage);
  for (const part of document.querySelectorAll(".live[data-source]")) {
    repeat(() => refreshPart(part), 0);
  }
}
if ("retry" in main.dataset) repeat(reloadOnceItWorks);

// The second click of a double click may land on the next page, and on another row's button.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form button")) event.preventDefault();
});

document.addEventListener("input", ({ target }) => {
  const most = Number(target.dataset.mostBytes);
  if (!most) return;
  const isTooLong = new TextEncoder().encode(target.value).length > most;
  target.setCustomValidity(isTooLong ? target.dataset.tooLong : "");
});
