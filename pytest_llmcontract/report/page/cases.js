// One case: its input, what was expected, and each arm's output.

const KINDS = {
  counted: "counted", must_pass: "regression case", known_failure: "known failure", excluded: "excluded", late: "ran after the stop",
};
const BASELINE = "@baseline";
// Or the rerun would overwrite the report that is being read.
const RERUN_FOLDER = " --llm-out=llm-results/rerun";

const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const isMiss = (output) => output.outcome !== "correct" && output.outcome !== "ungraded";
const isOfThisRun = (suite, output) => suite.arms.some((arm) => arm.name === output.arm && !arm.baselineOf);

function armTitle(suite, name) {
  if (!name.endsWith(BASELINE)) return name;
  const arm = name.slice(0, -BASELINE.length);
  return arm === suite.arms[0].name ? "baseline" : `baseline of ${arm}`;
}

function traceTable(trace) {
  const candidates = (list) => list.map(([token, chance]) => code(`${JSON.stringify(token)} ${(100 * chance).toFixed(1)}%`));
  const rows = trace.steps.map((step) => [code(JSON.stringify(step.token)), candidates(step.before), candidates(step.after)]);
  const element = table(["Token", "Before the grammar", "After the grammar"], rows);
  element.querySelectorAll("tr:has(td)").forEach((row, index) => row.classList.toggle("overridden", "wanted" in trace.steps[index]));
  return element;
}

function mismatchTable(mismatches) {
  const rows = mismatches.map(([pointer, ...sides]) => [pointer || "(whole)", ...differences(...sides)].map((cell) => code(cell)));
  return table(["Field", "Expected", "Got"], rows, "mismatches");
}

function outputPanel(suite, item, output, text = output.text) {
  const sample = item.outputs.some((each) => each.sample) && `sample ${(output.sample ?? 0) + 1}`;
  const facts = [sample, output.abstained && "abstained", output.label, output.attempts && `${output.attempts} attempts`];
  const override = output.trace?.first_override ?? null;
  const prompt = Object.hasOwn(item.prompts, output.arm) && item.prompts[output.arm];
  return el("div", { className: "output" },
    el("h3", {}, `${armTitle(suite, output.arm)} `, badge(output.outcome), el("span", { className: "soft" }, ` ${facts.filter(Boolean).join(", ")}`)),
    output.thinking && folded("Thinking", () => pre(output.thinking)),
    output.text ? atFirstMark(pre(text)) : soft("No text."),
    output.measures && soft(output.measures),
    output.calls && [soft("Read as these calls"), pre(output.calls)],
    output.reason && el("p", { className: "reason" }, output.reason),
    output.mismatches && mismatchTable(output.mismatches),
    prompt && folded("Prompt", () => prompt.map((index) => [soft(suite.messages[index][0]), pre(suite.messages[index][1])])),
    output.trace && folded(override === null ? "Trace: no override" : `Trace: first override at token ${override + 1}`, () => traceTable(output.trace), { className: "trace" }),
  );
}

// An output that the baseline has too gets a row with it, and the others follow.
function outputPanels(suite, item) {
  const [paired, alone] = [[], new Set(item.outputs)];
  for (const today of item.outputs) {
    const before = item.outputs.find((output) => output.arm === today.arm + BASELINE && output.sample === today.sample);
    if (!before) continue;
    const [old, now] = differences(before.text, today.text);
    paired.push(columns(outputPanel(suite, item, before, old), outputPanel(suite, item, today, now)));
    [before, today].forEach((output) => alone.delete(output));
  }
  return [paired, columns([...alone].map((output) => outputPanel(suite, item, output)))];
}

function rerunCommands(suite, item) {
  const outputs = item.outputs.filter((output) => isOfThisRun(suite, output));
  const missed = outputs.filter(isMiss).map((output) => output.arm);
  const arms = new Set(missed.length ? missed : [outputs[0]?.arm ?? suite.arms[0].name]);
  return [...arms].map((arm) => pre(suite.rerun + shellQuote(`::case[${item.id}-${arm}]`) + RERUN_FOLDER));
}

function caseRow(suite, item, open) {
  const outcomes = new Map(item.outputs.map((output) => [`${armTitle(suite, output.arm)}: ${output.outcome}`, output.outcome]));
  const summary = [
    code(item.id),
    item.kind !== "counted" && badge("kind", KINDS[item.kind]),
    el("span", { className: "soft" }, item.input.map(([, value]) => value).join(" · ").slice(0, 200)),
    [...outcomes].map(([text, kind]) => badge(kind, text)),
  ];
  const tags = Object.entries(item.tags).flatMap(([tag, values]) => values.map((value) =>
    linkTo(suite, { text: `${tag} = ${value}`, view: { tag, value } })));
  return folded(summary, () => [
    item.reason && el("p", {}, `Why it is ${item.kind === "excluded" ? "excluded" : "a known failure"}: ${item.reason}`),
    el("p", { className: "links" }, tags),
    columns(
      titled("Input", item.input.map(([name, value]) => [item.input.length > 1 && soft(name), pre(value)])),
      titled("Expected", item.expect === null ? soft("This case is not graded.") : pre(item.expect))),
    outputPanels(suite, item),
    el("div", { className: "rerun" }, el("h3", {}, "Run it alone"), rerunCommands(suite, item)),
  ], { className: "case", open });
}
