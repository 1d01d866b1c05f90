// Draws a tensor's shards beside the devices, each in the colour of the shard that it holds.
const product = (sizes) => sizes.reduce((a, b) => a * b, 1);
const digitsOf = (number, sizes) => sizes.map((size, i) => Math.floor(number / product(sizes.slice(i + 1))) % size);
const numberOf = (digits, sizes) => digits.reduce((number, digit, i) => number * sizes[i] + digit, 0);

// Cells in row-major order, with the leading sizes down and the others across, as near the canvas's shape as may be.
class Grid {
  static MOST_CELLS = 1 << 16;

  constructor(canvas, sizes, shardOf) {
    const { clientWidth: width, clientHeight: height } = canvas;
    const count = product(sizes);
    const misfit = (cut) => Math.abs(Math.log((count / product(sizes.slice(0, cut)) ** 2) * (height / width)));
    const cut = [...sizes.keys()].reduce((best, each) => (misfit(each) < misfit(best) ? each : best), 0);
    // One long axis wraps around.
    const wraps = product(sizes.slice(cut)) > width / 4 || product(sizes.slice(0, cut)) > height / 2;
    this.columns = wraps ? 2 ** Math.round(Math.log2((count * width) / height) / 2) : product(sizes.slice(cut));
    this.cut = wraps ? 0 : cut;
    this.shards = Array.from({ length: Math.min(count, Grid.MOST_CELLS) }, (_, cell) => shardOf(cell));
    [this.width, this.height] = [width / this.columns, height / Math.ceil(count / this.columns)];
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    this.canvas = canvas;
  }

  caption(title, names) {
    const parts = [names.slice(0, this.cut), names.slice(this.cut)].map((part) => part.join(", "));
    const lines = [title, parts[0] && `↓ ${parts[0]}`, parts[1] && `→ ${parts[1]}`];
    this.canvas.nextElementSibling.textContent = lines.filter(Boolean).join("\n");
  }

  draw(colourOf, chosen) {
    const { width, height, columns } = this;
    const pen = this.canvas.getContext("2d");
    const gap = Math.min(3, width / 8, height / 8);
    pen.reset();
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "11px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
    this.shards.forEach((shard, cell) => {
      const [x, y] = [(cell % columns) * width, Math.floor(cell / columns) * height];
      pen.globalAlpha = chosen === undefined || chosen === shard ? 1 : 0.2;
      pen.fillStyle = colourOf(shard);
      pen.fillRect(x, y, width - gap, height - gap);
      pen.fillStyle = "#1b2230";
      if (width >= 22 && height >= 14) pen.fillText(shard, x + (width - gap) / 2, y + (height - gap) / 2 + 1);
    });
  }

  cellAt(event) {
    return Math.floor(event.offsetY / this.height) * this.columns + Math.floor(event.offsetX / this.width);
  }
}

function showTensor({ caption, mesh, dims, manual }) {
  const meshSizes = mesh.map(([, size]) => size);
  // In a shard_map the devices along the manual axes have values of their own, as if along one more dimension.
  const cuts = [manual, ...dims];
  const tiles = cuts.map(({ digits }) => product(digits.map(([, , size]) => size)));
  const split = cuts.map((cut, index) => ({ ...cut, tiles: tiles[index] })).filter((cut) => cut.tiles > 1);
  const digits = cuts.flatMap((cut) => cut.digits);
  const shardOn = (device) => {
    const position = digitsOf(device, meshSizes);
    const values = digits.map(([axis, stride, size]) => Math.floor(position[axis] / stride) % size);
    return numberOf(values, digits.map(([, , size]) => size));
  };
  // Hue follows the first split dimension, and lightness the others.
  const colourOf = (shard) => {
    const minor = product(tiles) / (split[0]?.tiles ?? 1);
    const hue = 250 - (300 * Math.floor(shard / minor)) / (split[0]?.tiles ?? 1);
    return `oklch(${0.74 + (0.18 * (shard % minor)) / minor} 0.11 ${hue})`;
  };
  const describe = (shard) => {
    const [block, ...position] = digitsOf(shard, tiles);
    const slices = dims.map(({ size }, dim) => {
      const edge = (at) => Math.min(size, at * Math.ceil(size / tiles[dim + 1]));
      return tiles[dim + 1] > 1 ? `${edge(position[dim])}:${edge(position[dim] + 1)}` : ":";
    });
    return `Shard ${shard} is [${slices.join(", ")}]${tiles[0] > 1 ? ` of local value ${block}` : ""}`;
  };

  const shards = new Grid(document.getElementById("shards"), split.map((dim) => dim.tiles), (cell) => cell);
  const devices = new Grid(document.getElementById("devices"), meshSizes, shardOn);
  shards.caption(`Shards: ${product(tiles)}`, split.map((cut) => cut.name));
  devices.caption(`Devices: ${product(meshSizes)}`, mesh.map(([name, size]) => `${name}=${size}`));
  const choose = (shard, holder = "") => {
    for (const grid of [shards, devices]) grid.draw(colourOf, shard);
    const text = shard === undefined ? caption : `${describe(shard)}${holder}.`;
    document.getElementById("placement-readout").textContent = text;
  };
  shards.canvas.onpointermove = (event) => choose(shards.shards[shards.cellAt(event)]);
  devices.canvas.onpointermove = (event) => {
    const device = devices.cellAt(event);
    const position = digitsOf(device, meshSizes).map((at, axis) => `${mesh[axis][0]}=${at}`);
    choose(devices.shards[device], `, on the device at ${position.join(", ")}`);
  };
  shards.canvas.onpointerleave = devices.canvas.onpointerleave = () => choose();
  choose();
}

const chooser = document.getElementById("tensor");
const showChosen = () => showTensor(data.tensors[chooser.value]);
document.getElementById("placement").hidden = !data.tensors.length;
if (data.tensors.length) {
  chooser.append(...data.tensors.map(({ label }, index) => new Option(label, index)));
  chooser.addEventListener("change", showChosen);
  addEventListener("resize", showChosen);
  document.addEventListener("click", (event) => {
    const holder = event.target.closest("[data-tensor]");
    if (!holder) return;
    chooser.value = holder.dataset.tensor;
    showChosen();
    document.querySelector("[aria-current]")?.removeAttribute("aria-current");
    holder.ariaCurrent = "true";
    if (holder.matches("tr")) chooser.closest("section").scrollIntoView({ block: "nearest", behavior: "smooth" });
  });
  showChosen();
}
