// Draws a model as a column for each layer: a bar for its dense weights, over a cell for each of its experts.

const BAR_HEIGHT = 22;
const BAR_GAP = 5;
const CELL = 7;
const TALLEST_GRID = 160;

// A LayerResidency, with its experts taken out of its sums.
export function partsOf(layer) {
  const { bytes = 0, ramBytes = 0, gpuBytes = 0, experts = 0, bytesPerExpert = 0 } = layer;
  const inRam = new Set(layer.ramExperts);
  const onGpu = new Set(layer.gpuExperts);
  return {
    dense: bytes - experts * bytesPerExpert,
    denseInRam: ramBytes - inRam.size * bytesPerExpert,
    denseOnGpu: gpuBytes - onGpu.size * bytesPerExpert,
    experts,
    inRam,
    onGpu,
  };
}

function drawDense(fill, width, layer, before, streaming) {
  fill(streaming ? "streaming" : "absent", 0, 0, width, BAR_HEIGHT);
  const fillUpTo = (ink, bytes) => {
    const height = Math.min(bytes / layer.dense || 0, 1) * BAR_HEIGHT;
    fill(ink, 0, BAR_HEIGHT - height, width, height);
  };
  const resident = layer.denseInRam + layer.denseOnGpu;
  const kept = Math.min(resident, before.denseInRam + before.denseOnGpu);
  fillUpTo("paging", resident);
  fillUpTo("weights", kept);
  fillUpTo("gpu", Math.min(kept, layer.denseOnGpu));
}

function inkOfExpert(expert, layer, before) {
  if (layer.onGpu.has(expert)) return before.onGpu.has(expert) ? "gpu" : "paging";
  if (layer.inRam.has(expert)) return before.inRam.has(expert) ? "weights" : "paging";
  return "absent";
}

// What `layers` have and `earlier` had not is lit. With `streaming`, absent dense weights are being read.
export function drawLayers(canvas, layers, earlier, streaming) {
  const width = canvas.clientWidth;
  const pitch = width / layers.length;
  const gap = Math.min(3, pitch / 5);
  const column = pitch - gap;
  const most = Math.max(...layers.map((layer) => layer.experts));
  const across = Math.max(1, Math.min(Math.round(column / (CELL - 1)), Math.ceil(most / 4)));
  const rows = Math.ceil(most / across);
  const cell = { width: column / across, height: Math.min(CELL, column / across + 1, TALLEST_GRID / rows) };
  const height = Math.ceil(BAR_HEIGHT + (most > 0 ? BAR_GAP + rows * cell.height : 0));

  canvas.style.height = `${height}px`;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const inks = ["weights", "gpu", "paging", "streaming", "absent"];
  const colours = new Map(inks.map((ink) => [ink, style.getPropertyValue(`--${ink}`)]));
  // Edges on whole pixels stay sharp.
  const snap = (position) => Math.round(position * devicePixelRatio);
  const seam = Math.min(cell.width, cell.height) >= 3 ? 1 : 0;

  layers.forEach((layer, index) => {
    const fill = (ink, x, y, w, h) => {
      const left = index * pitch + x;
      context.fillStyle = colours.get(ink);
      context.fillRect(snap(left), snap(y), snap(left + w) - snap(left), snap(y + h) - snap(y));
    };
    const before = earlier?.[index] ?? layer;
    drawDense(fill, most > 0 ? column - seam : column, layer, before, streaming);
    for (let expert = 0; expert < layer.experts; ++expert) {
      const x = (expert % across) * cell.width;
      const y = BAR_HEIGHT + BAR_GAP + Math.floor(expert / across) * cell.height;
      fill(inkOfExpert(expert, layer, before), x, y, cell.width - seam, cell.height - seam);
    }
  });
}
