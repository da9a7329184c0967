// Each device's memory by purpose over time, and the figures under the charts.

import { byId, fromTemplate, setText, setTexts, showLegend, showList } from "./dom.js";
import { bytes, sum } from "./format.js";

// From the bottom of a chart to its top, with the steadiest lowest.
const PURPOSES = [
  "runtime", "metadata", "requests", "staging", "optimizer", "gradients", "cache", "state", "weights", "activations",
];
const KEPT_SECONDS = 600;
// Samples that are further apart than this are not joined.
const GAP_SECONDS = 5;
// The charts' viewBox.
const WIDTH = 1000;
const HEIGHT = 100;

// By device: {time, limit, used}, where `used` has the bytes of each of PURPOSES.
const samples = new Map();
// The daemon's own record of its RAM: {time, limit, total}. It fills in the time that the page did not see.
let recorded = [];

export function setHistory({ history = [], time }) {
  // The two machines' clocks may differ, so its last sample counts as now.
  const shift = time - history.at(-1)?.timeSeconds;
  recorded = history.map((sample) => ({
    time: sample.timeSeconds + shift,
    limit: sample.limitBytes,
    total: sample.usedBytes,
  }));
}

function record(device, time) {
  const usedFor = (name) => device.purposes.find(({ purpose }) => purpose === name)?.account.usedBytes ?? 0;
  const kept = (samples.get(device.device) ?? []).filter((sample) => sample.time > time - KEPT_SECONDS);
  kept.push({ time, limit: device.limitBytes ?? 0, used: PURPOSES.map(usedFor) });
  samples.set(device.device, kept);
  return kept;
}

function unbrokenRuns(series) {
  const runs = [];
  series.forEach((sample, index) => {
    if (index === 0 || sample.time - series[index - 1].time > GAP_SECONDS) runs.push([]);
    runs.at(-1).push(sample);
  });
  return runs;
}

// Returns whether any of the chart has only a total.
function drawChart(chart, series, earlier, span) {
  const now = series.at(-1).time;
  const inView = (sample) => sample.time > now - span - GAP_SECONDS;
  const runs = unbrokenRuns(series.filter(inView));
  const isSeen = ({ time }) => runs.some((run) => time > run[0].time + 1 && time < run.at(-1).time - 1);
  const unseen = earlier.filter((sample) => inView(sample) && !isSeen(sample));
  const limits = [...runs.flat(), ...unseen].sort((a, b) => a.time - b.time);
  const top = 1.04 * Math.max(1, ...limits.map((sample) => sample.limit));

  const point = (time, value) =>
    `${(WIDTH * (1 - (now - time) / span)).toFixed(1)},${(HEIGHT * (1 - value / top)).toFixed(1)}`;
  const line = (run, value) => run.map((sample) => point(sample.time, value(sample))).join(" ");
  const area = (parts, value) =>
    parts.map((run) => `M${point(run[0].time, 0)} ${line(run, value)} ${point(run.at(-1).time, 0)}Z`).join("");

  chart.querySelector(".earlier").setAttribute("d", area(unbrokenRuns(unseen), (sample) => sample.total));
  const limit = `M${point(now - span, limits[0].limit)} ${line(limits, (sample) => sample.limit)}`;
  chart.querySelector(".limit").setAttribute("d", limit);
  // Each area reaches the floor, and those before it in PURPOSES are painted over it.
  showList(chart.querySelector(".areas"), [...PURPOSES.entries()].reverse(), {
    key: ([, purpose]) => purpose,
    create: () => document.createElementNS(chart.namespaceURI, "path"),
    update(path, [index, purpose]) {
      const used = runs.some((run) => run.some((sample) => sample.used[index] > 0));
      path.dataset.ink = purpose;
      path.setAttribute("d", used ? area(runs, (sample) => sum(sample.used.slice(0, index + 1), Number)) : "");
    },
  });
  return unseen.some((sample) => sample.time > now - span);
}

function showDevice(figure, device, time) {
  const series = record(device, time);
  const span = Number(byId("span").value);
  const name = device.type === "cpu" ? "RAM" : device.device;
  setTexts(figure, {
    used: bytes(device.total.usedBytes),
    budget: `of a budget of ${bytes(device.budgetBytes)} in ${name}`,
    pressure: device.limitBytes < device.budgetBytes ? `Pressure holds it to ${bytes(device.limitBytes)}.` : "",
    start: span === 60 ? "a minute ago" : `${span / 60} minutes ago`,
  });
  const chart = figure.querySelector(".chart");
  chart.setAttribute("aria-label", `A chart of ${name} by purpose over time. The present figures follow.`);
  const hasTotals = drawChart(chart, series, device.type === "cpu" ? recorded : [], span);

  const entries = PURPOSES.map((ink, index) => ({ ink, used: series.at(-1).used[index] }))
    .filter(({ used }) => used > 0)
    .map(({ ink, used }) => ({ ink, text: `${ink} ${bytes(used)}` }))
    .reverse();
  if (hasTotals) entries.push({ ink: "absent", text: "earlier total" });
  showLegend(figure.querySelector(".legend"), entries);
}

export function showBudget(report, rateOf) {
  showList(byId("devices"), report.devices.filter((device) => device.type !== "disk"), {
    key: (device) => device.device,
    create: () => fromTemplate("device-template"),
    update: (figure, device) => showDevice(figure, device, report.time),
  });
  const pagedIn = (each) => sum(each.models, (row) => row.pagedInBytes);
  const disk = report.devices.find((device) => device.type === "disk");
  setText(byId("token-rate"), `${rateOf((each) => each.serving.generatedTokens).toFixed(1)} tokens/s`);
  setText(byId("paging-rate"), `${bytes(rateOf(pagedIn))}/s`);
  setText(byId("peak"), bytes(report.processPeakResidentBytes));
  setText(byId("on-disk"), bytes(disk?.total.usedBytes));
}
