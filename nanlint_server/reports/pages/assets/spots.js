// Shows the statement behind whatever has `data-spot`. Users' text only ever becomes text nodes.
"use strict";

const editor = typeof acquireVsCodeApi === "function" ? acquireVsCodeApi() : null;
const details = document.getElementById("details");
const tables = new WeakMap();

function spotOf(element, number) {
  const section = element.closest(".has-spots");
  // Parsed on first use, so that a large table does not delay the first paint.
  if (!tables.has(section)) tables.set(section, JSON.parse(section.lastElementChild.textContent));
  const [title, facts, file, line, code] = tables.get(section)[number];
  return { title, facts, file, line, code };
}

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function paragraph(text) {
  return make("p", "", ...text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? make("code", "", part) : part)));
}

function choose(element, number) {
  const { title, facts, file, line, code } = spotOf(element, number);
  const close = make("button", "close", "\u00d7");
  close.ariaLabel = "Close";
  close.onclick = dismiss;
  dismiss();
  details.replaceChildren(close, make("h2", "", title), make("p", "dim place", line ? `${file}:${line}` : file));
  // An editor shows the line itself.
  if (code && !(editor && line)) details.append(make("pre", "", code));
  details.append(...facts.map(paragraph));
  details.hidden = false;
  element.classList.add("chosen");
  if (editor && line) editor.postMessage({ type: "goto", file, line });
}

function dismiss() {
  details.hidden = true;
  document.querySelector(".chosen")?.classList.remove("chosen");
}

document.addEventListener("click", (event) => {
  const element = event.target.closest("button[data-spot]");
  if (element) choose(element, element.dataset.spot);
});
document.addEventListener("keydown", (event) => event.key === "Escape" && dismiss());
