// Plots. The style sheet colours their text and grids, so they follow the theme without being drawn again.

// Plotly reads a few HTML tags in labels.
const label = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// A chart is drawn when it first comes into view, so a long report opens as fast as a short one.
function chart(height, traces, layout) {
  const element = el("div", { className: "chart", style: `height: ${height}px` });
  const observer = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    const theme = {
      height, paper_bgcolor: "transparent", plot_bgcolor: "transparent", showlegend: false,
      font: { size: 11, family: "system-ui, sans-serif" }, margin: { l: 14, r: 14, t: 4, b: 22 },
    };
    Plotly.newPlot(element, traces, { ...theme, ...layout }, { staticPlot: true, responsive: true });
  }, { rootMargin: "300px" });
  observer.observe(element);
  return element;
}

const SERIES = ["#4f9bd9", "#e8a33d", "#a678c9", "#2e9e62", "#8a94a6", "#d9534f"];
const axis = (text, more = {}) => ({ title: { text }, automargin: true, ...more });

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
    return [curve, marks(marked, 5, "top left"), marks(chosen ? [chosen] : [], 12, "middle right", "below: ")];
  });
  return chart(300, traces, {
    showlegend: arms.length > 1, legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" }, margin: { l: 14, r: 14, t: 20, b: 22 },
    xaxis: axis("Coverage: outputs that are answers", { tickformat: ".0%", range: [0, 1.02] }),
    yaxis: axis("Risk: answers that are wrong", { tickformat: ".0%", rangemode: "tozero" }),
  });
}
