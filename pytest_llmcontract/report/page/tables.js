// The figures of a suite. Each leads to its cases.

const SHOWN_ROWS = 15;
// Class names with more characters than this in all do not fit over a grid's columns, which then go by number.
const MOST_COLUMN_CHARACTERS = 56;

const armTitles = (suite) => suite.arms.map((arm) => armTitle(suite, arm.name));
const forEachArm = (suite, arms, build) => arms.map((arm, index) => suite.arms.filter((each) => !each.baselineOf).length > 1 ? folded(arm.name, () => build(arm), { open: !index }) : build(arm));

function outcomes(suite) {
  const bars = suite.arms.map(({ name, outcomes: counts }) => {
    const parts = OUTCOME_ORDER.filter((outcome) => counts[outcome]).map((outcome) => ({
      outcome, text: `${counts[outcome].toLocaleString("en")} ${outcome}`, view: { arm: name, outcome, kind: "counted" },
    }));
    // The words below a bar are the same links, so the keyboard passes over the bar.
    const segment = ({ outcome, text, view }) => linkTo(suite, { text: "", view }, { className: outcome, title: text, tabIndex: -1, style: `flex-grow: ${counts[outcome]}` });
    return el("div", { className: "outcomes" },
      el("p", { className: "links" }, el("strong", {}, armTitle(suite, name)), parts.map((part) => linkTo(suite, part, { className: part.outcome }))),
      el("div", { className: "bar", ariaHidden: "true" }, parts.map(segment)));
  });
  // On a phone, an interval goes under its value, whole.
  const unbroken = (text) => text.replace(", ", ",\u00a0");
  const figure = (piece) => piece.view ? linkTo(suite, { ...piece, text: unbroken(piece.text) }) : unbroken(piece);
  const hasSamples = suite.cases.some((item) => item.outputs.some((output) => output.sample));
  const left = suite.cases.filter((item) => item.kind !== "counted").length;
  return section("Outcomes",
    suite.cases.length < suite.total && el("p", { className: "incomplete" }, `Only ${suite.cases.length.toLocaleString("en")} of the suite's ${count(suite.total, "case")} ran, and all figures are of those alone.`),
    hasSamples && soft("These figures count outputs, and a case has one for each sample."),
    left > 0 && soft(`The figures leave out ${count(left, "case")} that gates do not count, such as regression and excluded cases.`),
    bars,
    suite.metrics.length > 0 && table(["", ...armTitles(suite)], suite.metrics.map((row) => row.map(figure)), "figures"));
}

function accuracyTable(suite, title, noun, { rows, note }) {
  const points = (number) => (100 * number).toFixed(1);
  const cell = (figure) => !figure ? "-" : [
    el("span", {}, `${points(figure.value)}% `, el("span", { className: "soft" }, `[${figure.interval.map(points).join(", ")}]`)), " ",
    el("span", {}, linkTo(suite, figure.missed), " of ", linkTo(suite, figure.counted)),
  ];
  const build = (some) => table(["", ...armTitles(suite)], some.map(([name, ...figures]) => [name, ...figures.map(cell)]), "figures accuracy");
  return (rows.length > 0 || note) && section(title, rows.length > 0 && firstAndRest(rows, SHOWN_ROWS, noun, build), note && soft(note));
}

function listing(suite, header, { rows, note }, word = (row, index) => code(row[index])) {
  const cells = rows.map((row) => [word(row, 0), word(row, 1), linkTo(suite, row[2])]);
  return rows.length ? [firstAndRest(cells, SHOWN_ROWS, "row", (some) => table(header, some, "listing")), note && soft(note)] : soft("None.");
}

function confusionGrid(suite, { rows, columns: names, cells }) {
  const most = Math.max(1, ...cells.flatMap((row, index) => row.map(([times], column) => column === index ? 0 : times)));
  const number = (index) => el("span", { className: "number" }, index + 1);
  const head = names.map((name, index) => index < rows.length ? [number(index), el("span", { className: "name" }, name)] : name);
  const body = cells.map((row, index) => [[number(index), el("span", { className: "class" }, rows[index])], ...row.map(([times, piece], column) => {
    if (!times) return "";
    const shade = column === index ? 0 : 0.3 + 0.7 * times / most;
    return linkTo(suite, piece, {
      className: column === index ? "right" : shade > 0.6 ? "mistake dark" : "mistake", style: `--shade: ${100 * shade}%`,
      title: `expected ${rows[index]}, got ${names[column]}`, ariaLabel: `expected ${rows[index]}, got ${names[column]}: ${times}`,
    });
  })]);
  return table(["expected ↓ got →", ...head], body, `confusion ${names.join("").length > MOST_COLUMN_CHARACTERS ? "numbered" : ""}`);
}

function confusions(suite) {
  const arms = suite.arms.filter((arm) => arm.confusions?.length);
  const view = (each) => titled(each.name, each.cells ? confusionGrid(suite, each) : listing(suite, ["Expected", "Got", "Times"], each.commonest));
  return arms.length > 0 && section("What was confused with what", forEachArm(suite, arms, (arm) => el("div", { className: "flows" }, arm.confusions.map(view))));
}

function abstention(suite) {
  const rows = suite.abstention.map(([arm, ...cells]) => [armTitle(suite, arm), ...cells.map((piece) => linkTo(suite, piece))]);
  return rows.length > 0 && section("Abstention", table(["Arm", "Cases", "Abstained", "Right", "Wrong", "Not valid"], rows, "figures"));
}

function riskAndCoverage(suite) {
  const arms = suite.arms.filter((arm) => arm.risk);
  return arms.length > 0 && section("Risk against coverage",
    soft("Each point is one threshold: answers less probable than it are handed over. To choose one with a guarantee, run llmcontract threshold."),
    riskChart(arms));
}

function toolCalls(suite) {
  const arms = suite.arms.filter((arm) => arm.tools);
  const word = (row, index) => index && row[0] === row[1] ? badge("correct", "the same") : code(row[index]);
  return arms.length > 0 && section("Tool calls", forEachArm(suite, arms, ({ tools }) => columns(
    titled("Which tool was called", listing(suite, ["Expected", "Called", "Times"], tools.taken, word)),
    titled("Wrong arguments of the right tool", listing(suite, ["Tool", "Argument", "Wrong"], tools.arguments)))));
}
