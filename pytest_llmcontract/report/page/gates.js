// The top of a suite's page: what went wrong, and each gate.

const SHOWN_SLICES = 8;
const isRed = ({ verdict }) => verdict === "fail" || verdict === "inconclusive";

// Draws each of a gate's values with its interval, on one scale. The side of a bound that fails is shaded.
function intervalDrawer(gate) {
  const ends = [...gate.points.flatMap((point) => point.interval ?? []), ...Object.values(gate.bounds), 0, gate.share && !gate.paired ? 1 : 0];
  const [least, most] = [Math.min, Math.max].map((pick) => ends.reduce((one, other) => pick(one, other ?? one)));
  const pad = (most - least || 1) * 0.08;
  const at = (value) => 100 * (value - least + pad) / (most - least + 2 * pad);
  const span = (className, from, to = from, text = "") => el("span", { className, style: `left: ${from}%; width: ${to - from}%` }, text);
  const spelt = (value) => gate.share ? `${+(100 * value).toFixed(2)}${gate.paired ? "" : "%"}` : String(value);
  return ({ verdict, interval }) => {
    if (!interval) return el("div", {});
    const [value, low, high] = interval;
    const limits = Object.entries(gate.bounds).map(([key, limit]) => [
      key === "min" || key === "above" ? span("failing below", 0, at(limit)) : span("failing above", at(limit), 100),
      span("limit", at(limit), at(limit), spelt(limit)),
    ]);
    return el("div", { className: `interval ${verdict}`, ariaHidden: "true" }, limits, low !== null && span("range", at(low), at(high)), span("value", at(value)));
  };
}

function gateView(suite, gate) {
  const draw = intervalDrawer(gate);
  const links = (point) => el("p", { className: "links" }, point.links.map((piece) => linkTo(suite, piece)));
  const head = [el("p", {}, badge(gate.verdict), " ", el("strong", {}, gate.name)), el("p", {}, gate.figures), gate.remarks.map((remark) => soft(remark))];
  const row = (point, ...words) => el("div", { className: "with-interval" }, el("div", {}, words, links(point)), draw(point));
  if (!gate.points[0].name) return el("div", { className: "gate" }, row(gate.points[0], head));
  const slices = (points) => el("div", { className: "slices" }, points.map((point) =>
    row(point, el("p", {}, badge(point.verdict), ` ${point.name}: `, el("span", { className: "soft" }, point.figures)), point.reason && soft(point.reason))));
  return el("div", { className: "gate" }, head, firstAndRest(gate.points, SHOWN_SLICES, "slice", slices));
}

const alarm = (title, ...children) => el("section", { className: "alarm" }, el("h2", {}, title), ...children);

function sharedErrors(suite) {
  const listed = (errors) => errors.map(([reason, links]) => [pre(reason), el("p", { className: "links" }, links.map((piece) => linkTo(suite, { ...piece, text: `${piece.text} of ${armTitle(suite, piece.view.arm)}` })))]);
  return suite.errors.length > 0 && alarm("Some outputs ended in an error", firstAndRest(suite.errors, 5, "error", listed));
}

function verdicts(suite) {
  const failure = ([name, message, view], index) => folded([badge("fail"), " ", name],
    () => [pre(message), view && el("p", {}, linkTo(suite, { text: "Open this case", view }))], { className: "failure", open: index < 3 });
  return el("section", {},
    el("h2", { tabIndex: -1 }, suite.path),
    soft(suite.line),
    suite.stop && soft(suite.stop),
    suite.notRun.length > 0 && el("p", { className: "incomplete" }, suite.notRun),
    suite.gates.filter(isRed).map((gate) => gateView(suite, gate)),
    suite.failures.map(failure),
    suite.moreFailures && el("p", {}, suite.moreFailures[0], " ", linkTo(suite, suite.moreFailures[1])),
    suite.gates.filter((gate) => !isRed(gate)).map((gate) => gateView(suite, gate)),
    suite.notes.length > 0 && el("div", { className: "notes" }, suite.notes.map((note) => soft(`Note: ${note}`))));
}

function changes(suite) {
  const arms = suite.changes.map(({ arm, settings, prompt = [], note }) => [
    suite.changes.length > 1 && el("h3", {}, arm),
    settings.length > 0 && table(["", "Baseline", "This run"], settings.map(([name, ...sides]) => [name, ...sides.map((side) => code(side))]), "mismatches"),
    prompt.map(([part, ...texts]) => columns(sideBySide([`Baseline's prompt: ${part}`, `This run's prompt: ${part}`], texts))),
    note && soft(note),
    !(settings.length || prompt.length || note) && soft("No recorded setting has changed. A function's code is not recorded, nor are the weights behind a server."),
  ]);
  return arms.length > 0 && section("Changed since the baseline", arms);
}
