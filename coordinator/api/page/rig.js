// The map of the rig: each loaded model, its devices in the order of a step, and
// the links between them.

import { findBottleneck } from "./bottleneck.js";
import { byId, element, updateChildren, withVariables } from "./dom.js";

const HISTORY = 40; // Readings, about a second apart.
const RECENT = 3; // Those that rates and the verdict go by.
const COLOURS = 6;
const TRANSPORTS = { shm: "shared memory", nccl: "NCCL", grpc: "the network" };
const PARTS = {
  layers: "Layers",
  tensors: "A share of layers",
  experts: "Experts of layers",
  prompts: "Prompts' experts of layers",
};

let histories = new Map(); // By model, the oldest reading first.

function formatBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const value = bytes / 1024 ** power;
  return `${value.toFixed(power > 0 && value < 100 ? 1 : 0)} ${units[power]}`;
}

// How fast a total of the model's has grown lately, a second.
function rateOf(history, total) {
  const [first, last] = [history.at(-1 - RECENT) ?? history[0], history.at(-1)];
  return Math.max(0, (total(last) - total(first)) / (last.seconds - first.seconds)) || 0;
}

const text = (className, content) => element("p", { className }, content);
const row = (left, right) => element("div", { className: "row" }, left, right);
const share = (part, className = "") => withVariables(element("i", { className }), { share: part });

function gauge(label, value, className, parts) {
  const bar = element("div", { className, ariaHidden: "true" }, parts);
  return element("div", {}, row(text("quiet", label), text("", value)), bar);
}

function layersGauge({ part, first_layer: first, layer_count: count }, layers) {
  if (part === "images") return text("quiet", "The image encoder");
  const cells = Array.from({ length: layers }, (_, i) =>
    element("i", { className: i >= first && i < first + count ? "held" : "" }),
  );
  const range = count > 1 ? `${first}–${first + count - 1}` : `${first}`;
  return gauge(PARTS[part], count > 0 ? range : "none", "layers", cells);
}

function memoryGauge(device) {
  const uses = ["weight", "cache", "scratch"].map((use) => [use, device[`${use}_bytes`]]);
  const used = uses.reduce((sum, [, bytes]) => sum + bytes, 0);
  const parts = uses.map(([use, bytes]) => share(bytes / (device.memory_bytes || used), use));
  const all = device.memory_bytes > 0 ? ` of ${formatBytes(device.memory_bytes)}` : "";
  const node = gauge("Memory", formatBytes(used) + all, "memory", parts);
  node.title = uses.map(([use, bytes]) => `${use}: ${formatBytes(bytes)}`).join("\n");
  return node;
}

function drawDevice(device, i, history, blamed) {
  const loads = history.map((then) => then.devices[i].load);
  while (loads.length < HISTORY) loads.unshift(0);
  const threads = `${device.threads} thread${device.threads === 1 ? "" : "s"}`;
  const heat = device.celsius > 0 ? `${device.celsius} °C` : "no sensor";
  const node = element(
    "div",
    { className: blamed ? "device bottleneck" : "device" },
    element(
      "div",
      {},
      row(element("h3", {}, device.name), text(device.throttling ? "bad" : "quiet", heat)),
      text("quiet", device.card || `${threads}, ${device.kernels}`),
    ),
    layersGauge(device, history.at(-1).layers),
    memoryGauge(device),
    gauge("Load", `${Math.round(100 * device.load)}%`, "history", loads.map((load) => share(load))),
    device.throttling && text("bad", `It is ${device.throttling}. ${device.remedy}`),
  );
  return withVariables(node, { colour: `var(--device-${i % COLOURS})` });
}

function drawLink({ cargo, devices: ends, transport }, devices, bytesPerSecond) {
  const names = ends.map((i) => devices[i].name).join(cargo === "sums" ? " ⇄ " : " → ");
  return element(
    "div",
    { className: bytesPerSecond > 0 ? "link flowing" : "link" },
    row(text("", names), text("", `${formatBytes(bytesPerSecond)}/s`)),
    text("", `${cargo} over ${TRANSPORTS[transport]}`),
  );
}

// With their recent loads. Several workers on one CPU get numbers.
function devicesOf(history) {
  const recent = history.slice(-RECENT);
  return history.at(-1).devices.map((device, i, all) => {
    const namesakes = all.filter(({ name }) => name === device.name);
    return {
      ...device,
      name: device.name + (namesakes.length > 1 ? ` #${namesakes.indexOf(device) + 1}` : ""),
      load: recent.reduce((sum, then) => sum + then.devices[i].load, 0) / recent.length,
    };
  });
}

function drawFigures(history) {
  const { running, slots, cache_tokens: cache, cache_tokens_in_use: held } = history.at(-1);
  const figures = {
    "Tokens/s": rateOf(history, (then) => then.generated_tokens).toFixed(0),
    "Prompt/s": rateOf(history, (then) => then.prompt_tokens).toFixed(0),
    Requests: `${running}/${slots}`,
    Cache: `${Math.round((100 * held) / cache) || 0}%`,
  };
  const figure = ([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value));
  return element("dl", { className: "figures" }, Object.entries(figures).map(figure));
}

// A link stands before the last of its devices.
function drawPipeline(history) {
  const model = history.at(-1);
  const devices = devicesOf(history);
  const verdict = findBottleneck({ ...model, devices });
  const nodes = devices.map((device, i) => [
    drawDevice(device, i, history, verdict.blamed.includes(i)),
  ]);
  model.links.forEach((link, i) => {
    const rate = rateOf(history, (then) => then.links[i].bytes);
    nodes[Math.max(...link.devices)].splice(-1, 0, drawLink(link, devices, rate));
  });
  return [drawFigures(history), text("verdict", verdict.text), element("div", {}, nodes.flat())];
}

function drawModel(history) {
  const { name, state, reason, restarts, left_out: leftOut } = history.at(-1);
  return element(
    "section",
    { className: "model" },
    row(element("h2", {}, name), element("span", { className: `badge ${state}` }, state)),
    reason && text("verdict", reason),
    state === "ready" && drawPipeline(history),
    restarts > 0 && text("quiet", `Restarts after a fault: ${restarts}`),
    leftOut.map((line) => text("bad", `Left out: ${line}`)),
  );
}

// Readings can be compared only while the same workers run.
const shapeOf = ({ restarts, devices, links }) =>
  JSON.stringify([restarts, devices.map(({ name }) => name), links.length]);

// Takes a reply of /rig.
export function drawRig({ models }, seconds = performance.now() / 1000) {
  const extend = (model) => {
    const earlier = (histories.get(model.name) ?? []).filter(
      (then) => shapeOf(then) === shapeOf(model) && seconds - then.seconds < 2 * HISTORY,
    );
    return [model.name, [...earlier, { ...model, seconds }].slice(-HISTORY)];
  };
  // The server's order changes with every request.
  histories = new Map([...models].sort((a, b) => a.name.localeCompare(b.name)).map(extend));
  const sections = [...histories.values()].map(drawModel);
  const none = text("quiet", "No model is loaded. A message loads the one that you have chosen.");
  updateChildren(byId("rig"), sections.length > 0 ? sections : [none]);
}

export function drawRigProblem(message) {
  histories.clear();
  updateChildren(byId("rig"), [text("bad", message)]);
}
