// Draws each [data-chart] with uPlot. The server has worked out every figure and its words.
"use strict";

const HEIGHT = 180;
const [VALUE, TEXT, LOW, HIGH] = [0, 1, 2, 3];
// An axis that ended at the highest value would turn a trifle into a cliff.
const LEAST_TOP = { percent: 5, ms: 10, count: 4, usd: 0.0001 };
const trim = (value) => String(Number(value.toPrecision(4)));
const TICKS = {
  percent: (value) => `${trim(value)}%`,
  ms: (value) => (value < 1000 ? `${trim(value)} ms` : `${trim(value / 1000)} s`),
  count: (value) => value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 2 }),
  usd: (value) => `$${/^\d+\.\d$/.test(trim(value)) ? value.toFixed(2) : trim(value)}`,
};
const DAY = { month: "short", day: "numeric", timeZone: "UTC" };

const plots = new Map();
const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const clock = (at) => new Date(at * 1000).toISOString().slice(11, 16);
const day = (at) => new Date(at * 1000).toLocaleDateString("en", DAY);
const isStacked = (chart) => chart.unit === "count" || chart.unit === "usd";
const bandFill = (line) => token(`--c${line.colour}`) + token("--band-opacity");
const column = (line, field) => line.points.map((point) => point?.[field] ?? null);

// A value between two gaps has no line to show it, and no band.
function alone(values) {
  const isAlone = (at) => values[at] !== null && values[at - 1] == null && values[at + 1] == null;
  return [...values.keys()].filter(isAlone);
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function asBars(chart) {
  let heights = chart.starts.map(() => 0);
  const stacked = chart.lines.map((line) => {
    heights = heights.map((below, index) => below + (line.points[index]?.[VALUE] ?? 0));
    const fill = token(`--c${line.colour}`);
    const paths = uPlot.paths.bars({ size: [0.72, 40] });
    return [heights, { fill, width: 0, paths, points: { show: false } }];
  });
  // The tallest is drawn first, and each lower one covers its foot.
  return { columns: stacked.reverse(), bands: [], top: Math.max(...heights) };
}

function asLines(chart) {
  const edge = { width: 0, stroke: "transparent", points: { show: false } };
  const colours = chart.lines.map((line) => token(`--c${line.colour}`));
  const edges = chart.lines.flatMap((line) => [HIGH, LOW].map((end) => [column(line, end), edge]));
  const lines = chart.lines.map((line, index) => {
    const values = column(line, VALUE);
    const isSparse = values.length <= 32;
    const filter = () => (isSparse ? null : alone(values));
    const points = { show: isSparse, size: 5, fill: colours[index], filter };
    return [values, { stroke: colours[index], width: 2, points }];
  });
  const bands = chart.lines.map((line, index) => ({
    series: [2 * index + 1, 2 * index + 2],
    fill: bandFill(line),
  }));
  return { columns: [...edges, ...lines], bands, top: chart.top };
}

function drawLoneBands(plot, chart) {
  const { ctx, bbox } = plot;
  const width = 10 * devicePixelRatio;
  const y = (value) => Math.max(plot.valToPos(value, "y", true), bbox.top);
  ctx.save();
  for (const line of chart.lines) {
    ctx.fillStyle = bandFill(line);
    for (const at of alone(column(line, HIGH))) {
      const [top, bottom] = [HIGH, LOW].map((end) => y(line.points[at][end]));
      ctx.fillRect(plot.valToPos(plot.data[0][at], "x", true) - width / 2, top, width, bottom - top);
    }
  }
  ctx.restore();
}

function readout(chart, index) {
  const [from, to] = [chart.starts[index], chart.starts[index] + chart.span_s];
  const hours = chart.span_s < 86400 ? `, ${clock(from)} to ${clock(to)}` : "";
  const unfinished = index === chart.starts.length - 1 ? ", so far" : "";
  const rows = chart.lines
    .filter((line) => line.points[index])
    .map((line) => {
      const figure = element("strong", "", line.points[index][TEXT]);
      return element("p", "", element("span", `swatch c${line.colour}`), `${line.name} `, figure);
    });
  const heading = element("p", "soft", `${day(from)}${hours} UTC${unfinished}`);
  return [heading, ...(rows.length ? rows : [element("p", "", "No data")])];
}

function build(host) {
  const chart = JSON.parse(host.dataset.chart);
  const { columns, bands, top } = isStacked(chart) ? asBars(chart) : asLines(chart);
  const wanted = Math.max(top, LEAST_TOP[chart.unit]) * 1.1;
  const ceiling = chart.unit === "percent" ? Math.min(wanted, 100) : wanted;
  const font = `11px ${token("--font")}`;
  const axis = { stroke: token("--soft"), font, ticks: { show: false } };
  const tip = element("div", "tip");
  tip.setAttribute("role", "status");
  const setCursor = ({ cursor: { idx } }) => {
    tip.replaceChildren(...(idx == null ? [] : readout(chart, idx)));
    tip.classList.toggle("left", idx > chart.starts.length / 2);
  };
  const options = {
    width: host.clientWidth,
    height: HEIGHT,
    padding: [8, 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    tzDate: (at) => uPlot.tzDate(new Date(at * 1000), "Etc/UTC"),
    scales: {
      x: { range: () => [chart.starts[0], chart.starts.at(-1) + chart.span_s] },
      y: { range: () => [0, ceiling] },
    },
    axes: [
      {
        ...axis,
        size: 26,
        space: 70,
        grid: { show: false },
        values: (_, ticks) => ticks.map((at) => (at % 86400 ? clock(at) : day(at))),
      },
      {
        ...axis,
        size: 56,
        space: 34,
        filter: (_, ticks) => ticks.map((at) => (chart.unit === "count" && at % 1 ? null : at)),
        grid: { stroke: token("--line"), width: 1 },
        values: (_, ticks) => ticks.map((at) => (at === null ? "" : TICKS[chart.unit](at))),
      },
    ],
    series: [{}, ...columns.map(([, series]) => ({ ...series }))],
    bands,
    hooks: { setCursor: [setCursor], drawAxes: [(plot) => drawLoneBands(plot, chart)] },
  };
  const middles = chart.starts.map((start) => start + chart.span_s / 2);
  host.replaceChildren(tip);
  return new uPlot(options, [middles, ...columns.map(([values]) => values)], host);
}

function pointAt(plot, index) {
  const at = plot.data[0][Math.max(0, Math.min(index, plot.data[0].length - 1))];
  plot.setCursor({ left: plot.valToPos(at, "x"), top: 1 });
}

function drawCharts() {
  for (const [host, { plot }] of plots) {
    if (host.isConnected) continue;
    plot.destroy();
    plots.delete(host);
  }
  for (const host of document.querySelectorAll("[data-chart]")) {
    const look = [host.dataset.chart, host.clientWidth, token("--line"), document.fonts.status].join();
    const before = plots.get(host);
    if (before?.look === look) continue;
    const index = before?.plot.cursor.idx;
    before?.plot.destroy();
    const plot = build(host);
    plots.set(host, { plot, look });
    // uPlot sets its scales in a microtask of its own.
    if (index != null) queueMicrotask(() => pointAt(plot, index));
  }
}

addEventListener("keydown", (event) => {
  const plot = plots.get(event.target)?.plot;
  const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
  if (!plot || !step || event.altKey || event.metaKey) return;
  event.preventDefault();
  pointAt(plot, (plot.cursor.idx ?? plot.data[0].length) + step);
});
addEventListener("focusout", (event) => {
  plots.get(event.target)?.plot.setCursor({ left: -10, top: -10 });
});
addEventListener("resize", drawCharts);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
drawCharts();
document.fonts.ready.then(drawCharts);
