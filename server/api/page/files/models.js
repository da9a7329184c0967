// The list of models, open ones first, with where their weights are and a button to load or evict each.

import * as api from "./api.js";
import { byId, fromTemplate, setText, setTexts, showList } from "./dom.js";
import { bytes, counted, joined, number, percent, sum } from "./format.js";
import { drawLayers, partsOf } from "./layer_map.js";

const SHOWN_AT_FIRST = 6;
const STATES = { MODEL_STATE_UNLOADED: "Unloaded", MODEL_STATE_FAILED: "Failed" };

let catalog = []; // Every model, as of the last scan.
let models = new Map(); // The same by name, with the latest of those that are open.
let showsAll = false;
let onChange = () => {};
const busy = new Set();
const refusals = new Map(); // By name: why its button last failed.

const isOpen = (model) => model.state === "MODEL_STATE_LOADED";

export function setCatalog(listed) {
  // The open ones come with each refresh, and any of them may have closed by then.
  catalog = listed.map((model) => (isOpen(model) ? { name: model.name } : model));
}

export function whenModelsChange(callback) {
  onChange = callback;
}

// LoadModel would forget the options that a model was loaded with, so only an unloaded one gets that.
function routeFor(model) {
  if (isOpen(model)) return "evict";
  return model.state === "MODEL_STATE_UNLOADED" ? "load" : "open";
}

async function loadOrEvict(name) {
  if (busy.has(name)) return;
  const route = routeFor(models.get(name));
  busy.add(name);
  refusals.delete(name);
  draw();
  try {
    await api.act(route, name);
    setText(byId("model-news"), `${name} is ${route === "evict" ? "evicted" : "loaded"}.`);
  } catch (error) {
    refusals.set(name, api.explain(error));
  }
  busy.delete(name);
  draw();
  onChange();
}

function createRow({ name }) {
  const row = fromTemplate("model-template");
  row.querySelector("button").addEventListener("click", () => loadOrEvict(name));
  return row;
}

function stateOf(model) {
  if (model.parts && model.converted !== undefined) return `Converting, ${percent(model.converted)}`;
  if (busy.has(model.name)) return isOpen(model) ? "Evicting" : "Loading";
  return STATES[model.state] ?? "";
}

function factsOf(model) {
  if (!isOpen(model)) return "";
  const paging = model.pagingRate > 0 && `paging in ${bytes(model.pagingRate)}/s`;
  return joined(model.device, model.dtype, `${bytes(model.residentBytes)} resident`, paging);
}

function expertsOf({ parts = [], hitRate }) {
  const experts = sum(parts, (layer) => layer.experts);
  if (experts === 0) return "";
  const resident = sum(parts, (layer) => layer.inRam.size + layer.onGpu.size);
  const hits = !Number.isNaN(hitRate) && `hit rate ${percent(hitRate)}`;
  return joined(`${number(resident)} of ${counted(experts, "expert")} resident`, hits);
}

function updateRow(row, model) {
  row.classList.toggle("open", isOpen(model));
  setTexts(row, {
    name: model.name,
    state: stateOf(model),
    facts: factsOf(model),
    experts: expertsOf(model),
    problem: refusals.get(model.name) ?? model.problem ?? "",
  });
  const button = row.querySelector("button");
  setText(button, isOpen(model) ? "Evict" : "Load");
  button.setAttribute("aria-label", `${button.textContent} ${model.name}`);
  // A button that is truly disabled would lose the focus.
  button.setAttribute("aria-disabled", busy.has(model.name));

  const canvas = row.querySelector("canvas");
  canvas.hidden = !model.parts?.length;
  if (canvas.hidden) return;
  const resident = sum(model.layers, (layer) => (layer.ramBytes ?? 0) + (layer.gpuBytes ?? 0));
  const share = resident / sum(model.layers, (layer) => layer.bytes) || 0;
  canvas.setAttribute("aria-label", `${counted(model.parts.length, "layer")}, ${percent(share)} in memory`);
  drawLayers(canvas, model.parts, model.earlierParts, model.streaming);
}

function draw() {
  // An alias holds no memory, so only the chat offers it.
  const all = [...models.values()].filter((model) => !model.aliasOf);
  const open = all.filter(isOpen);
  const filter = byId("filter").value.trim().toLowerCase();
  const matching = all.filter((model) => model.name.toLowerCase().includes(filter));
  const focused = document.activeElement?.closest("#models > li")?.dataset.key;
  const shown = matching.filter((model, index) => showsAll || index < SHOWN_AT_FIRST || model.name === focused);
  showList(byId("models"), shown, { key: (model) => model.name, create: createRow, update: updateRow });

  setText(byId("model-count"), all.length > 0 ? `${number(open.length)} of ${number(all.length)} open` : "");
  byId("filter").hidden = all.length === 0;
  byId("no-models").hidden = all.length > 0;
  byId("no-match").hidden = all.length === 0 || matching.length > 0;
  byId("map-legend").hidden = open.length === 0;
  byId("gpu-legend").hidden = open.every((model) => model.device === "cpu");
  byId("all-models").hidden = matching.length <= SHOWN_AT_FIRST;
  setText(byId("all-models"), showsAll ? "Show fewer" : `Show all ${number(matching.length)}`);
}

function withPaging(model, report, rateOf) {
  const counter = (field) => (each) =>
    each.models.find((row) => row.model === model.name && row.device === model.device)?.[field] ?? 0;
  const hits = counter("expertHits");
  const misses = counter("expertMisses");
  // Since the last refresh, or since the start if the model has been idle.
  const measure = rateOf(hits) + rateOf(misses) > 0 ? rateOf : (figure) => figure(report);
  const pagingRate = rateOf(counter("pagedInBytes"));
  return {
    ...model,
    parts: (model.layers ?? []).map(partsOf),
    earlierParts: models.get(model.name)?.parts,
    pagingRate,
    streaming: pagingRate > rateOf(counter("expertPagedInBytes")),
    hitRate: measure(hits) / (measure(hits) + measure(misses)),
  };
}

// Returns all the models, in the order of the list.
export function showModels(open, report, rateOf) {
  const latest = new Map(open.map((model) => [model.name, withPaging(model, report, rateOf)]));
  for (const model of catalog) {
    if (!latest.has(model.name)) latest.set(model.name, model);
  }
  for (const name of refusals.keys()) {
    if (latest.get(name)?.state !== models.get(name)?.state) refusals.delete(name);
  }
  models = latest;
  draw();
  return [...models.values()];
}

byId("filter").addEventListener("input", draw);
byId("all-models").addEventListener("click", () => {
  showsAll = !showsAll;
  draw();
});
