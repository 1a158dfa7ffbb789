const run = JSON.parse(document.getElementById("data").textContent);
for (const suite of run.suites) suite.cases = suite.cases.map((text) => JSON.parse(text));
const isRed = (gate) => gate.verdict === "fail" || gate.verdict === "inconclusive";

function verdicts(suite, browser) {
  const gates = [...suite.gates.filter(isRed), ...suite.gates.filter((gate) => !isRed(gate))].map((gate) => el("div", { className: "gate" },
    el("div", {},
      el("p", {}, badge(gate.verdict), " ", el("strong", {}, gate.name)),
      el("p", {}, gate.figures),
      gate.remarks.map((remark) => soft(remark)),
      gate.against.length > 0 && link(`Show the ${gate.against.length} against it`, () => browser.show(gate.name, gate.against))),
    gateChart(gate)));
  const failures = Object.entries(suite.failures);
  return section(suite.path,
    soft(suite.line),
    suite.stop && soft(suite.stop),
    suite.notRun.length > 0 && el("p", { className: "incomplete" }, `Did not run: ${suite.notRun.slice(0, 20).join(", ")}`),
    gates,
    failures.slice(0, 20).map(([name, message], index) => folded([badge("fail"), " ", name], () => pre(message), { open: index < 3 })),
    failures.length > 20 && soft(`${failures.length - 20} more failures are among the cases below.`),
    suite.notes.map((note) => soft(`Note: ${note}`)));
}

function byArm(suite, title, header, cellsOf) {
  const cells = suite.arms.map((arm) => new Map(Object.entries(cellsOf(arm))));
  const names = [...new Set(cells.flatMap((map) => [...map.keys()]))];
  const rows = names.map((name) => [name || "(whole output)", ...cells.map((map) => share(map.get(name)))]);
  return names.length > 0 && section(title, table([header, ...suite.arms.map((arm) => arm.name)], rows));
}

function flips(suite, browser) {
  const names = (title, ids) => ids.length > 0 && el("p", {},
    link(`${title} ${ids.length}:`, () => browser.show(title.toLowerCase(), ids)),
    ids.slice(0, 40).map((id) => link(id, () => browser.show(id, [id]))), ids.length > 40 && "…");
  const gates = suite.gates.filter((gate) => gate.gained.length || gate.lost.length);
  return gates.length > 0 && section("Gained and lost", gates.map((gate) => [el("h3", {}, gate.name), names("Lost", gate.lost), names("Gained", gate.gained)]));
}

function abstention(suite) {
  const rows = suite.arms.flatMap((arm) => Object.entries(arm.abstention || {}).map(([kind, counts]) => [arm.name, kind, ...counts]));
  return rows.length > 0 && section("Abstention", table(["Arm", "Cases", "Abstained", "Right", "Wrong", "Not valid"], rows));
}

function riskAndCoverage(suite) {
  const arms = suite.arms.filter((arm) => arm.risk);
  return arms.length > 0 && section("Risk against coverage",
    soft("Each point is one threshold: answers less probable than it are handed over. To choose one with a guarantee, run llmcontract threshold."),
    riskChart(arms));
}

function toolCalls(suite) {
  const arms = suite.arms.filter((arm) => arm.tools?.taken.length);
  const code = (text) => el("code", {}, text);
  const listing = (header, rows) => rows.length === 0 ? soft("None.")
    : [table(header, rows.slice(0, 40)), rows.length > 40 && soft(`${rows.length - 40} more are in summary.json.`)];
  const isRight = (row) => row.expected === row.called;
  const view = ({ taken, arguments: wrong }) => el("div", { className: "columns" },
    el("div", {}, el("h3", {}, "Which tool was taken"), listing(["Expected", "Taken", "Times"],
      taken.toSorted((one, other) => isRight(one) - isRight(other))
        .map((row) => [code(row.expected), isRight(row) ? badge("correct", "the same") : code(row.called), row.times]))),
    el("div", {}, el("h3", {}, "Wrong arguments of the right tool"), listing(["Tool", "Argument", "Wrong"],
      wrong.map((row) => [code(row.tool), code(row.argument), `${row.wrong} of ${row.calls}`]))));
  return arms.length > 0 && section("Tool calls", arms.map((arm, index) => folded(arm.name, () => view(arm.tools), { open: index === 0 })));
}

function fields(suite) {
  const accuracies = (arm) => Object.fromEntries(Object.entries(arm.fields).map(([name, field]) => [name, field.accuracy]));
  const element = byArm(suite, "Accuracy by field", "Field", accuracies);
  suite.arms.forEach((arm, index) => {
    const confused = Object.entries(arm.fields).filter(([, field]) => field.confusion);
    const matrices = () => el("div", { className: "columns" },
      confused.map(([name, field]) => el("div", {}, el("h3", {}, name), confusionChart(field.confusion))));
    if (confused.length) element.append(folded(`Confusion in ${arm.name}`, matrices, { open: index === 0 }));
  });
  return element;
}

function changes(suite) {
  const text = (value) => el("code", {}, typeof value === "string" ? value : JSON.stringify(value ?? null));
  const arms = suite.arms.filter((arm) => arm.baseline).map((arm) => {
    const keys = Object.keys({ ...arm.conditions, ...arm.baseline });
    const rows = keys.map((key) => [key, text(arm.baseline[key]), text(arm.conditions[key])]).filter(([, a, b]) => a.textContent !== b.textContent);
    return [el("h3", {}, arm.name), rows.length ? table(["", "Baseline", "This run"], rows) : soft("Nothing changed.")];
  });
  return arms.length > 0 && section("Changed since the baseline", arms);
}

function suiteView(suite) {
  const browser = caseBrowser(suite);
  return [
    verdicts(suite, browser),
    section("Outcomes by arm", outcomeChart(suite.arms), table(suite.metrics[0], suite.metrics.slice(1))),
    byArm(suite, "Accuracy by slice", "Slice", (arm) => arm.slices),
    flips(suite, browser), abstention(suite), riskAndCoverage(suite), toolCalls(suite), fields(suite), changes(suite), browser.element,
  ];
}

const page = document.body.appendChild(el("main", {}));
let current = run.suites.find((suite) => suite.verdict === "fail") ?? run.suites[0];

function draw() {
  const tab = (suite) => el("button", { ariaPressed: String(suite === current), onclick: () => { current = suite; draw(); } },
    badge(suite.verdict), ` ${suite.path}`);
  page.replaceChildren(el("div", {},
    el("h1", {}, "LLM contract", badge(run.verdict)),
    run.problems.map((problem) => pre(problem)),
    run.suites.length > 1 && el("nav", {}, run.suites.map(tab)),
    current && suiteView(current)));
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
