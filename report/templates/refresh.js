// Keeps a page current. Only the insides of its `.live` parts change, so that they keep their scroll positions.
"use strict";

const PAUSE_MS = 2000;
const PATIENCE_MS = 10000;
let heard = new Date();

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll(".live")) {
    const next = fresh.getElementById(part.id);
    const isSelected = !getSelection().isCollapsed && part.contains(getSelection().anchorNode);
    if (!isSelected && !part.isEqualNode(next)) part.replaceChildren(...next.childNodes);
  }
  heard = new Date();
}

async function keepRefreshing() {
  const alarm = document.getElementById("alarm");
  try {
    if (!document.hidden) await refresh();
    alarm.textContent = "";
  } catch (error) {
    alarm.textContent = `No answer from the root since ${heard.toLocaleTimeString()} (${error.message}).`;
  }
  setTimeout(keepRefreshing, PAUSE_MS);
}

setTimeout(keepRefreshing, PAUSE_MS);
