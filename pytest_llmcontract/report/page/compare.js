const found = JSON.parse(document.getElementById("data").textContent);
const verdictColour = (verdict) => ({ pass: "#2e9e62", measured: "#4f9bd9" }[verdict] ?? "#d9534f");

// Each point carries its row's number, since long names would overlap.
function qualityChart(title, expense) {
  const points = found.candidates.map((each, index) => ({ ...each, number: index + 1, x: expense(each) })).filter((each) => each.accuracy && each.x !== null);
  const traces = points.map(({ number, verdict, name, x, accuracy: { value, low, high } }) => ({
    x: [x], y: [value], text: [String(number)], mode: "markers+text", cliponaxis: false, textposition: "middle right", textfont: { size: 13 },
    marker: { size: name === found.recommended ? 18 : 10, symbol: name === found.recommended ? "star" : verdict === "fail" ? "x" : "circle", color: verdictColour(verdict) },
    error_y: { array: [high - value], arrayminus: [value - low], color: verdictColour(verdict), thickness: 1 },
  }));
  const range = [0, 1.1 * Math.max(...points.map((point) => point.x)) || 1];
  return points.length > 0 && el("div", {}, chart(320, traces, { xaxis: axis(title, { range }), yaxis: axis("Accuracy", { tickformat: ".0%" }) }));
}

function draw() {
  const [header, ...rows] = found.table;
  const cells = rows.map(([name, verdict, ...rest], index) => {
    const { results, verdict: kind } = found.candidates[index];
    return [index + 1, results ? el("a", { href: `${results}/report.html` }, name) : name, badge(kind, verdict), ...rest];
  });
  const charts = [
    qualityChart("Cost of 1,000 outputs", (each) => each.cost === null ? null : 1000 * each.cost),
    qualityChart("Size of the weights, in GB", (each) => each.weight_bytes && each.weight_bytes / 1e9),
  ].filter(Boolean);
  document.body.append(el("main", {},
    el("h1", {}, "Which model to ship"),
    section(found.headline, soft(found.suite), table(["", ...header], cells, "wide"), found.remarks.map((remark) => soft(remark))),
    charts.length > 0 && section("Quality against cost or size",
      soft("Higher and further left is better. The star is the recommended candidate, and a cross did not pass."), columns(charts)),
    found.problems.length > 0 && section("Why some did not pass",
      found.problems.map(([name, problems]) => [el("h3", {}, name), pre(problems.join("\n"))]))));
}

draw();
