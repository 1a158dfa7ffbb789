// The list of cases, with its filters. All its state is in the address.

const PAGE_SIZE = 50;
// No arm has such a name, since "@" marks a baseline's.
const EVERY_ARM = "@all";
const OUTCOME_ORDER = ["error", "truncated", "unparseable", "invalid", "wrong", "ungraded", "correct"];

const searchable = (text) => text.normalize("NFKC").toLowerCase().replace(/\p{Cf}/gu, "").replace(/\s+/g, " ").trim();
const unescaped = (text) => text.replace(/\\(u[0-9a-fA-F]{4}|["\\/bfnrt])/g, (escape) => JSON.parse(`"${escape}"`));

// A reader may paste a text as JSON spells it or as it reads, so both are searched.
function hasText(owner, texts, query) {
  owner.searched ??= texts().flat(Infinity).filter(Boolean).flatMap((text) => [text, unescaped(text)]).map(searchable).join("\n");
  return owner.searched.includes(query);
}

function selectionOf(suite, key) {
  const { title = "a figure that this report does not have", arm, samples, ranges = [] } = Object.hasOwn(suite.selections, key) ? suite.selections[key] : {};
  const [outputs, cases] = [new Set(), new Set()];
  for (let index = 0; index < ranges.length; index += 2) {
    for (let output = ranges[index]; output < ranges[index + 1]; output++) {
      outputs.add(output);
      cases.add(Math.floor(output / samples));
    }
  }
  const has = (position, { arm: own, sample = 0 }) => own === arm ? sample < samples && outputs.has(position * samples + sample) : cases.has(position);
  return { title, arm, has };
}

// Each case that the view's filters let through, with its outputs that they do. Misses come first.
function matchingCases(suite, view) {
  const { arm = suite.arms[0].name, outcome, kind, tag, value, of, q = "" } = Object.fromEntries(view);
  const [selection, query] = [of && selectionOf(suite, of), searchable(q)];
  const titleOf = ({ title, arm: own }) => own && own !== arm ? `the same cases as in ${armTitle(suite, own)}'s "${title}"` : title;
  const found = [];
  suite.cases.forEach((item, position) => {
    if (kind && item.kind !== kind) return;
    if (tag && !(Object.hasOwn(item.tags, tag) && (!value || item.tags[tag].includes(value)))) return;
    const inCase = !query || hasText(item, () => [item.id, item.input.map(([, text]) => text), item.expect, item.reason, Object.values(item.tags)], query);
    const outputs = item.outputs.filter((output) => (arm === EVERY_ARM ? isOfThisRun(suite, output) : output.arm === arm)
      && (!outcome || (outcome === "miss" ? isMiss(output) : output.outcome === outcome))
      && (!selection || selection.has(position, output))
      && (inCase || hasText(output, () => [output.text, output.reason, output.thinking, output.calls, output.label, output.mismatches], query)));
    if (outputs.length) found.push({ item, outputs, missed: outputs.some(isMiss) });
  });
  return { found: found.sort((one, other) => other.missed - one.missed), title: selection && titleOf(selection) };
}

function countLine(suite, found) {
  const kinds = Map.groupBy(found, ({ item }) => item.kind);
  const outputs = found.reduce((sum, each) => sum + each.outputs.length, 0);
  const byKind = [...kinds].map(([kind, own]) => `${KINDS[kind]}: ${own.length.toLocaleString("en")}`).join(", ");
  return `${found.length.toLocaleString("en")} of ${count(suite.cases.length, "case")}`
    + (outputs > found.length ? `, ${count(outputs, "output")}` : "")
    + (found.some(({ item }) => item.kind !== "counted") ? ` (${byKind})` : "");
}

const withoutSuite = (view) => addressOf([...view].filter(([name]) => name !== "suite"));

function caseBrowser(suite) {
  const tagValues = new Map();
  for (const item of suite.cases) {
    for (const [tag, values] of Object.entries(item.tags)) {
      if (!tagValues.has(tag)) tagValues.set(tag, new Set());
      for (const value of values) tagValues.get(tag).add(value);
    }
  }
  const outputs = suite.cases.flatMap((item) => item.outputs);
  const [arms, outcomes, kinds] = [outputs.map((each) => each.arm), outputs.map((each) => each.outcome), suite.cases.map((item) => item.kind)].map((names) => new Set(names));
  const options = (pairs) => pairs.map(([value, text]) => el("option", { value }, text ?? value));
  const select = (name, ariaLabel, pairs) => el("select", { name, ariaLabel, onchange: filter }, options(pairs));
  const controls = {
    q: el("input", { name: "q", type: "search", placeholder: "Search inputs, outputs and errors", ariaLabel: "search", oninput: filter }),
    arm: select("arm", "arm", [...[...new Set([suite.arms[0].name, ...arms])].map((name) => [name, armTitle(suite, name)]), [EVERY_ARM, "every arm of this run"]]),
    outcome: select("outcome", "outcome", [["", "any outcome"], ["miss", "any miss"], ...OUTCOME_ORDER.filter((name) => outcomes.has(name)).map((name) => [name])]),
    kind: select("kind", "kind of case", [["", "any kind of case"], ...Object.entries(KINDS).filter(([kind]) => kinds.has(kind))]),
    tag: select("tag", "tag", [["", "any tag"], ...[...tagValues.keys()].sort().map((name) => [name])]),
    value: select("value", "value of the tag", []),
  };
  controls.arm.hidden = arms.size < 2;
  controls.tag.hidden = !tagValues.size;
  const heading = el("h2", { tabIndex: -1 }, "Cases");
  const [status, list, pages] = [el("p", { className: "status", role: "status" }), el("div", {}), el("p", { className: "links" })];
  let [listedTag, shown] = [null, null];

  function filter({ target }) {
    const view = readView();
    // One search is one step in the history, however many keys it takes.
    const replace = target.name === "q" && view.has("q");
    for (const name of ["case", "page", ...(target.name === "tag" ? ["value"] : [])]) view.delete(name);
    view.set("suite", suite.path);
    view.set(target.name, target.value);
    setView(view, { replace });
    show(readView());
  }

  function showControls(view) {
    if (listedTag !== (view.get("tag") ?? "")) {
      listedTag = view.get("tag") ?? "";
      const values = [...tagValues.get(listedTag) ?? []].sort(new Intl.Collator("en", { numeric: true }).compare);
      controls.value.replaceChildren(el("optgroup", { label: listedTag }, options([["", "any value"], ...values.map((value) => [value])])));
      controls.value.hidden = !listedTag;
    }
    for (const [name, control] of Object.entries(controls)) {
      const value = view.get(name) ?? (name === "arm" ? suite.arms[0].name : "");
      if (control.value !== value) control.value = value;
    }
  }

  function row(item, open, page) {
    const element = caseRow(suite, item, open);
    element.addEventListener("toggle", () => {
      const view = readView();
      if (!element.isConnected || view.has("case", item.id) === element.open) return;
      view.set("suite", suite.path);
      view.set("page", page > 1 ? page : "");
      view[element.open ? "append" : "delete"]("case", item.id);
      setView(view);
      shown = withoutSuite(readView());
    });
    return element;
  }

  function show(view) {
    // Built again, the list would lose its open folds.
    if (shown === withoutSuite(view)) return;
    shown = withoutSuite(view);
    showControls(view);
    const { found, title } = matchingCases(suite, view);
    const open = new Set(view.getAll("case"));
    const first = found.findIndex(({ item }) => open.has(item.id));
    const last = Math.max(1, Math.ceil(found.length / PAGE_SIZE));
    const page = first >= 0 ? Math.floor(first / PAGE_SIZE) + 1 : Math.min(last, Math.max(1, parseInt(view.get("page")) || 1));
    const filters = Object.fromEntries([...view].filter(([name]) => name !== "case" && name !== "page"));
    const isFiltered = Object.keys(filters).some((name) => name !== "suite");
    const toPage = (text, number) => number >= 1 && number <= last && linkTo(suite, { text, view: { ...filters, page: number } });
    status.replaceChildren(el("span", {}, countLine(suite, found), title && [": ", el("strong", {}, title)],
      open.size > 0 && first < 0 && `. ${[...open].join(", ")} is not among them`,
      isFiltered && [". ", linkTo(suite, { text: "Show all", view: { page: 1 } })]));
    list.replaceChildren(...found.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE).map(({ item }) => row(item, open.has(item.id), page)));
    pages.replaceChildren(...[toPage("Previous", page - 1), last > 1 && el("span", {}, `Page ${page} of ${last}`), toPage("Next", page + 1)].filter(Boolean));
  }

  function reveal() {
    const target = list.querySelector(".case[open] > summary") ?? heading;
    target.focus({ preventScroll: true });
    target.scrollIntoView();
  }

  const element = el("section", { className: "cases" }, heading, el("div", { className: "filters" }, Object.values(controls)), status, list, pages);
  return { element, show, reveal };
}
