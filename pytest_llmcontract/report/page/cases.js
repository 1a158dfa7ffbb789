const PAGE_SIZE = 50;

const shellQuote = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function traceTable(trace) {
  const candidates = (list) => list.map(([token, chance]) => `${JSON.stringify(token)} ${(100 * chance).toFixed(1)}%`).join("  ");
  const rows = trace.steps.map((step) => [JSON.stringify(step.token), candidates(step.before), candidates(step.after)]);
  const element = table(["Token", "Before the mask", "After the mask"], rows.map((row) => row.map((cell) => el("code", {}, cell))));
  trace.steps.forEach((step, index) => element.rows[index + 1].classList.toggle("overridden", "wanted" in step));
  return element;
}

function outputPanel(suite, item, output) {
  const facts = [output.sample && `sample ${output.sample}`, output.abstained && "abstained", output.label, output.attempts && `${output.attempts} attempts`];
  const override = output.trace?.first_override ?? null;
  const prompt = Object.hasOwn(item.prompts, output.arm) && item.prompts[output.arm];
  return el("div", {},
    el("h3", {}, `${output.arm} `, badge(output.outcome), el("span", { className: "soft" }, ` ${facts.filter(Boolean).join(", ")}`)),
    output.thinking && folded("Thinking", () => pre(output.thinking)),
    pre(output.text),
    output.measures && soft(output.measures),
    output.calls && [soft("Read as"), pre(output.calls)],
    output.reason && el("p", {}, output.reason),
    output.mismatches && table(["Pointer", "Expected", "Actual"], output.mismatches.map((row) => row.map((cell) => el("code", {}, cell)))),
    prompt && folded("Prompt", () => prompt.map((index) => [soft(suite.messages[index][0]), pre(suite.messages[index][1])])),
    output.trace && folded(override === null ? "Trace: no override" : `Trace: first override at token ${override + 1}`, () => traceTable(output.trace), { className: "trace" }),
  );
}

function caseRow(suite, item) {
  const outcomes = new Map(item.outputs.map((output) => [`${output.arm}: ${output.outcome}`, output.outcome]));
  const summary = [el("code", {}, item.id), el("span", { className: "soft" }, item.input.slice(0, 200)), [...outcomes].map(([text, kind]) => badge(kind, text))];
  const facts = [item.role !== "counted" && item.role, item.reason, ...Object.entries(item.tags).map(([tag, values]) => `${tag} = ${values.join(", ")}`)];
  return folded(summary, () => [
    soft(facts.filter(Boolean).join(" · ")),
    el("div", { className: "columns" },
      el("div", {}, el("h3", {}, "Input"), pre(item.input)),
      el("div", {}, el("h3", {}, "Expected"), pre(item.expect ?? "not graded"))),
    el("div", { className: "columns" }, item.outputs.map((output) => outputPanel(suite, item, output))),
    el("h3", {}, "Run it alone"),
    pre(suite.rerun + shellQuote(`::case[${item.id}-${suite.arms[0].name}]`)),
  ], { className: "case" });
}

function caseBrowser(suite) {
  const tagsOf = (item) => Object.entries(item.tags).flatMap(([tag, values]) => values.map((value) => `${tag} = ${value}`));
  const choice = (name, values) => el("select", { ariaLabel: name, onchange: refresh },
    el("option", { value: "" }, `any ${name}`), [...new Set(values)].slice(0, 500).map((value) => el("option", { value }, value)));
  const outputs = suite.cases.flatMap((item) => item.outputs);
  const search = el("input", { type: "search", placeholder: "Search IDs, inputs and outputs", ariaLabel: "search", oninput: refresh });
  const arm = choice("arm", outputs.map((output) => output.arm));
  const outcome = choice("outcome", ["any miss", ...outputs.map((output) => output.outcome)]);
  const tag = choice("tag", suite.cases.flatMap(tagsOf).sort());
  const [status, list] = [soft(), el("div", {})];
  const more = el("button", { onclick: showMore }, "Show more");
  let matching = [];
  let only = null;

  function matches(item) {
    const chosen = item.outputs.filter((output) => !arm.value || output.arm === arm.value);
    const missed = (output) => output.outcome !== "correct" && output.outcome !== "ungraded";
    const fits = (output) => !outcome.value || output.outcome === outcome.value || (outcome.value === "any miss" && missed(output));
    const texts = [item.id, item.input, item.expect ?? "", ...chosen.map((output) => output.text)];
    return (!only || only.ids.has(item.id)) && chosen.some(fits) && (!tag.value || tagsOf(item).includes(tag.value))
      && (!search.value || texts.some((text) => text.toLowerCase().includes(search.value.toLowerCase())));
  }

  function showMore() {
    const from = list.children.length;
    list.append(...matching.slice(from, from + PAGE_SIZE).map((item) => caseRow(suite, item)));
    more.hidden = list.children.length >= matching.length;
  }

  function refresh() {
    matching = suite.cases.filter(matches);
    const clear = only ? [` (${only.title}) `, link("show all", () => { only = null; refresh(); })] : [];
    status.replaceChildren(`${matching.length} of ${suite.cases.length} cases`, ...clear);
    list.replaceChildren();
    showMore();
  }

  const element = section("Cases", el("div", { className: "filters" }, search, arm, outcome, tag), status, list, more);
  refresh();
  return {
    element,
    show(title, ids) {
      only = { title, ids: new Set(ids) };
      search.value = arm.value = outcome.value = tag.value = "";
      refresh();
      if (ids.length === 1) list.firstChild.open = true;
      element.scrollIntoView();
    },
  };
}
