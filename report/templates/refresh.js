// Keeps a page current. Its `.live` parts are changed in place, so that selection, focus and scrolling survive.
"use strict";

const PAUSE_MS = 2000;
const PATIENCE_MS = 10000;
let heard = new Date();

function isSelected(node) {
  return !getSelection().isCollapsed && getSelection().containsNode(node, true);
}

function patchText(text, fresh) {
  if (fresh.data.startsWith(text.data)) text.appendData(fresh.data.slice(text.length));
  else if (isSelected(text)) document.getElementById("held").hidden = false;
  else text.data = fresh.data;
}

// Elements are matched by id, rows by their first cell, and other nodes by their order among those of their sort.
function keyed(parent) {
  const counts = new Map();
  return new Map([...parent.childNodes].map((node) => {
    const sort = node.id ? `#${node.id}` : node.nodeName + (node.cells?.[0].textContent ?? "");
    counts.set(sort, (counts.get(sort) ?? 0) + 1);
    return [`${sort} ${counts.get(sort)}`, node];
  }));
}

function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) return patchText(node, fresh);
  node.getAttributeNames().filter((name) => !fresh.hasAttribute(name)).forEach((name) => node.removeAttribute(name));
  for (const { name, value } of fresh.attributes) node.setAttribute(name, value);
  const [old, wanted] = [keyed(node), keyed(fresh)];
  old.forEach((child, key) => wanted.has(key) || child.remove());
  let place = node.firstChild;
  for (const [key, next] of wanted) {
    const child = old.get(key) ?? next;
    if (child !== next) patch(child, next);
    // A node that moves loses its focus and selection, so then the others move.
    const stays = child !== next && (child.contains(document.activeElement) || isSelected(child));
    while (stays && place !== child) {
      place = place.nextSibling;
      node.append(place.previousSibling);
    }
    if (place === child) place = place.nextSibling;
    else node.insertBefore(child, place);
  }
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error(fresh.querySelector(".lead")?.textContent ?? `status ${response.status}`);
  document.getElementById("held").hidden = true;
  for (const part of document.querySelectorAll(".live")) patch(part, fresh.getElementById(part.id));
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
