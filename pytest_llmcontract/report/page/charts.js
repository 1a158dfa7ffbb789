const OUTCOME_COLOURS = {
  correct: "#2e9e62", ungraded: "#8a94a6", wrong: "#d9534f", invalid: "#e8a33d",
  unparseable: "#a678c9", truncated: "#4f9bd9", error: "#7a1f1f",
};

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const verdictColour = (verdict) => colour({ pass: "good", measured: "plain" }[verdict] ?? "bad");

// Plotly reads a few HTML tags in labels.
function label(text) {
  const short = text.length > 28 ? `${text.slice(0, 27)}…` : text;
  return short.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function namedAxis(names, more = {}) {
  return { tickvals: names.map((_, index) => index), ticktext: names.map(label), showgrid: false, zeroline: false, automargin: true, ...more };
}

// A chart is drawn when it first comes into view, so a long report opens as fast as a short one.
function chart(height, traces, layout) {
  const element = el("div", { className: "chart", style: `height: ${height}px` });
  const observer = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    const theme = {
      height, paper_bgcolor: "transparent", plot_bgcolor: "transparent", showlegend: false,
      font: { color: colour("soft"), size: 11, family: "system-ui, sans-serif" }, margin: { l: 14, r: 14, t: 4, b: 22 },
    };
    Plotly.newPlot(element, traces, { ...theme, ...layout }, { staticPlot: true, responsive: true });
  }, { rootMargin: "300px" });
  observer.observe(element);
  return element;
}

function gateChart(gate) {
  if (!gate.points.length) return el("div", {});
  const limits = Object.entries(gate.bounds);
  const ends = [...gate.points.flatMap((point) => point.slice(2)), ...Object.values(gate.bounds), 0].filter((end) => end !== null);
  if (gate.share && !gate.paired) ends.push(1);
  const pad = (Math.max(...ends) - Math.min(...ends) || 1) * 0.05;
  const range = [Math.min(...ends) - pad, Math.max(...ends) + pad];
  const across = { yref: "paper", y0: 0, y1: 1 };
  const shapes = limits.flatMap(([key, limit]) => [
    { ...across, type: "rect", x0: limit, x1: range[key === "min" || key === "above" ? 0 : 1], fillcolor: colour("bad"), opacity: 0.1, line: { width: 0 }, layer: "below" },
    { ...across, type: "line", x0: limit, x1: limit, line: { color: colour("bad"), width: 1.5, dash: "dot" } },
  ]);
  const traces = gate.points.map(([, verdict, value, low, high], index) => ({
    x: [value], y: [index], mode: "markers", marker: { size: 9, color: verdictColour(verdict) },
    error_x: { visible: low !== null, array: [high - value], arrayminus: [value - low], color: verdictColour(verdict) },
  }));
  return chart(36 + 20 * traces.length, traces, {
    shapes,
    xaxis: { range, tickformat: gate.share ? ".0%" : "", gridcolor: colour("line"), zerolinecolor: colour("line") },
    yaxis: namedAxis(gate.points.map(([name]) => name), { range: [traces.length - 0.4, -0.6] }),
  });
}

function outcomeChart(arms) {
  const traces = Object.entries(OUTCOME_COLOURS)
    .filter(([outcome]) => arms.some((arm) => arm.outcomes[outcome]))
    .map(([outcome, color]) => ({
      type: "bar", orientation: "h", name: outcome, marker: { color }, textposition: "inside", insidetextanchor: "middle", textangle: 0,
      x: arms.map((arm) => arm.outcomes[outcome]), y: arms.map((_, index) => index), text: arms.map((arm) => arm.outcomes[outcome] || ""),
    }));
  return chart(62 + 34 * arms.length, traces, {
    barmode: "stack", barnorm: "fraction", showlegend: true, legend: { orientation: "h", traceorder: "normal", x: 0, y: 1, yanchor: "bottom" },
    xaxis: { tickformat: ".0%", showgrid: false }, yaxis: namedAxis(arms.map((arm) => arm.name), { autorange: "reversed" }),
  });
}

function confusionChart({ rows, columns, counts }) {
  const trace = {
    type: "heatmap", z: counts, texttemplate: "%{z}", textfont: { color: colour("ink") }, showscale: false, xgap: 2, ygap: 2, zmin: 0,
    colorscale: [[0, "rgba(79, 155, 217, 0.05)"], [1, "rgba(79, 155, 217, 0.75)"]],
  };
  return chart(90 + 26 * rows.length, [trace], {
    xaxis: namedAxis(columns, { title: { text: "got" } }),
    yaxis: namedAxis(rows, { title: { text: "expected" }, autorange: "reversed" }),
  });
}

const SERIES = ["#4f9bd9", "#e8a33d", "#a678c9", "#2e9e62", "#8a94a6", "#d9534f"];
const titled = (text, more = {}) => ({ title: { text }, gridcolor: colour("line"), zerolinecolor: colour("line"), automargin: true, ...more });

function riskChart(arms) {
  const traces = arms.flatMap(({ name, risk: { points, chosen } }, index) => {
    const color = SERIES[index % SERIES.length];
    const curve = { name: label(name), mode: points.length > 1 ? "lines" : "markers", line: { color }, x: points.map((point) => point[1]), y: points.map((point) => point[2]) };
    // Thresholds are written beside the first curve only, and far enough apart to be read.
    const step = Math.max(...curve.x) / 5;
    const marked = index ? [] : points.filter((point, n) => n && Math.floor(point[1] / step) > Math.floor(points[n - 1][1] / step));
    const marks = (found, size, textposition, prefix = "") => ({
      mode: "markers+text", showlegend: false, marker: { color, size }, textposition, cliponaxis: false,
      x: found.map((point) => point[1]), y: found.map((point) => point[2]), text: found.map((point) => prefix + point[0]),
    });
    return [curve, marks(marked, 5, "top left"), marks(chosen ? [chosen] : [], 12, "bottom right", "below: ")];
  });
  return chart(300, traces, {
    showlegend: arms.length > 1, legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" }, margin: { l: 14, r: 14, t: 20, b: 22 },
    xaxis: titled("Coverage: outputs that are answers", { tickformat: ".0%", range: [0, 1.02] }),
    yaxis: titled("Risk: answers that are wrong", { tickformat: ".0%", rangemode: "tozero" }),
  });
}
