const run = JSON.parse(document.getElementById("data").textContent);
const SEVERITY = ["fail", "incomplete", "measured", "pass"];
for (const suite of run.suites) suite.cases = suite.cases.map((text) => JSON.parse(text));
run.suites.sort((one, other) => SEVERITY.indexOf(one.verdict) - SEVERITY.indexOf(other.verdict));

// A suite's page is built once and then kept, with its folds and the reader's place.
function build(suite) {
  suite.browser = caseBrowser(suite);
  suite.element = el("div", {}, sharedErrors(suite), verdicts(suite), suite.cases.length > 0 && [
    changes(suite), outcomes(suite),
    accuracyTable(suite, "Accuracy by slice", "slice", suite.slices), accuracyTable(suite, "Accuracy by field", "field", suite.fields),
    confusions(suite), abstention(suite), riskAndCoverage(suite), toolCalls(suite), suite.browser.element,
  ]);
}

const tabs = new Map(run.suites.map((suite) => [suite, linkTo(suite, { text: [badge(suite.verdict), ` ${suite.path}`], view: {} })]));
const [notice, body] = [el("p", { className: "incomplete" }), el("div", {})];
document.body.append(el("main", {},
  el("h1", {}, "LLM contract", badge(run.isRed ? "fail" : run.verdict, run.verdict)),
  run.why && soft(`Why: ${run.why}.`),
  run.problems.length > 0 && alarm("Part of this run did not happen, so it cannot pass", run.problems.map((problem) => pre(problem))),
  tabs.size > 1 && el("nav", { ariaLabel: "suites" }, [...tabs.values()]),
  notice, body));
let current = null;

function show() {
  const view = readView();
  const named = run.suites.find((suite) => suite.path === view.get("suite"));
  const isUnknown = view.has("suite") && !named;
  notice.textContent = isUnknown ? `The link is to ${view.get("suite")}, which is not in this report.` : "";
  const hasTheCase = (suite) => view.has("case") && suite.cases.some((item) => item.id === view.get("case"));
  if (!(current = named ?? run.suites.find(hasTheCase) ?? run.suites[0])) return;
  if (!current.element) build(current);
  if (body.firstChild !== current.element) body.replaceChildren(current.element);
  tabs.forEach((tab, suite) => { tab.ariaCurrent = suite === current ? "page" : null; });
  const tab = tabs.get(current);
  tab.parentNode?.scrollTo({ left: tab.offsetLeft - 40 });
  current.browser.show(isUnknown ? new URLSearchParams() : view);
}

const leadsToCases = () => current && !notice.textContent && [...readView().keys()].some((name) => name !== "suite");
const links = () => [...document.querySelectorAll("a[href^='#']")];

function follow(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  history.replaceState({ followed: links().indexOf(link) }, "");
  current.place = scrollY;
  tabs.get(current).href = addressOf({ suite: current.path });
  if (link.closest("nav") && readView().get("suite") === current.path) tabs.get(current).href = location.hash;
  setView(link.hash.slice(1));
  show();
  if (link.closest("nav")) scrollTo(0, current.place ?? 0);
  else current.browser.reveal();
}

document.addEventListener("click", follow);
addEventListener("popstate", ({ state }) => {
  show();
  if (state) links()[state.followed]?.focus({ preventScroll: true });
  else if (leadsToCases()) current.browser.reveal();
});
show();
// After a reload, the browser itself goes back to the reader's place.
if (leadsToCases() && performance.getEntriesByType("navigation")[0].type === "navigate") current.browser.reveal();
