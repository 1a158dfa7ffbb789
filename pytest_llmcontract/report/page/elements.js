"use strict";

// Strings become text nodes, so nothing that a model or a case says is ever parsed as markup.
function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const soft = (...children) => el("p", { className: "soft" }, ...children);
const pre = (...children) => el("pre", {}, ...children);
const code = (...children) => el("code", {}, ...children);
const badge = (kind, text = kind) => el("span", { className: `badge ${kind}` }, text);
const section = (title, ...children) => el("section", {}, el("h2", {}, title), ...children);
const columns = (...children) => el("div", { className: "columns" }, ...children);
const titled = (title, ...children) => el("div", {}, el("h3", {}, title), ...children);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// A table that is too wide scrolls by itself, and not the page.
function table(header, rows, className = "") {
  const row = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  return el("div", { className: "scrolls" }, el("table", { className }, row("th", header), rows.map((cells) => row("td", cells))));
}

// The body is built when it is first opened.
function folded(summary, build, properties = {}) {
  const details = el("details", properties, el("summary", {}, summary));
  const fill = () => details.append(el("div", {}, build()));
  if (details.open) fill();
  else details.addEventListener("toggle", fill, { once: true });
  return details;
}

// The first rows, and the others on request.
function firstAndRest(rows, limit, noun, build) {
  const rest = rows.slice(limit);
  return [build(rows.slice(0, limit)), rest.length > 0 && folded(count(rest.length, `more ${noun}`), () => build(rest))];
}
