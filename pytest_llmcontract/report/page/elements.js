"use strict";

// Strings become text nodes, so nothing that a model or a case says is ever parsed as markup.
function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const soft = (...children) => el("p", { className: "soft" }, ...children);
const pre = (text) => el("pre", { textContent: text });
const badge = (kind, text = kind) => el("span", { className: `badge ${kind}` }, text);
const section = (title, ...children) => el("section", {}, el("h2", {}, title), ...children);
const link = (text, onclick) => el("button", { className: "link", onclick }, text);

function table(header, rows) {
  const row = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  return el("table", {}, row("th", header), rows.map((cells) => row("td", cells)));
}

// The body is built when it is first opened.
function folded(summary, build, properties = {}) {
  const details = el("details", properties, el("summary", {}, summary));
  details.addEventListener("toggle", () => details.append(el("div", {}, build())), { once: true });
  return details;
}

function share(entry) {
  if (!entry) return "-";
  const [value, n, low, high] = entry;
  const points = (number) => (100 * number).toFixed(1);
  return [`${points(value)}% `, el("span", { className: "soft" }, `[${points(low)}, ${points(high)}] of ${n}`)];
}
