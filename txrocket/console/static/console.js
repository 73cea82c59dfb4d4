// Keeps the parts of a page that have the class "live" up to date. Every page works without it.
"use strict";

const INTERVAL_MS = 2500;

function isInUse(part) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && part.contains(selection.anchorNode);
  return isSelected || part.contains(document.activeElement);
}

function replace(part, fresh) {
  if (!fresh || isInUse(part) || part.innerHTML === fresh.innerHTML) return;
  const lefts = [...part.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
  part.replaceChildren(...fresh.childNodes);
  part.querySelectorAll(".scroll").forEach((each, at) => (each.scrollLeft = lefts[at] ?? 0));
}

function warn(text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad" });
  notice.setAttribute("role", "alert");
  notice.textContent = `These figures are out of date. ${text}`;
  document.getElementById("warnings").replaceChildren(notice);
}

async function refresh(source, parts) {
  try {
    const response = await fetch(source);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok) return warn(page.querySelector("main > .notice")?.textContent ?? "");
    for (const part of [...parts, document.getElementById("warnings")]) {
      replace(part, page.getElementById(part.id));
    }
  } catch {
    warn("The console does not answer.");
  }
}

async function keepFresh(source, parts, firstWaitMs) {
  for (let waitMs = firstWaitMs; parts.length; waitMs = INTERVAL_MS) {
    await new Promise((resolve) => setTimeout(resolve, waitMs));
    if (!document.hidden) await refresh(source, parts);
  }
}

// Not location.href, which may hold a password and would then be refused.
const here = location.origin + location.pathname + location.search;
keepFresh(here, document.querySelectorAll(".live:not([data-source])"), INTERVAL_MS);
for (const part of document.querySelectorAll(".live[data-source]")) {
  keepFresh(location.origin + part.dataset.source, [part], 0);
}
