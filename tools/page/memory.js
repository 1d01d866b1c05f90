// Plots the samples of memory in pixels, so that labels keep their size. The marker follows the pointer or the arrow
// keys, and otherwise rests on the peak.
function plotMemory(samples, limits) {
  const svg = document.getElementById("memory");
  svg.replaceChildren();
  const [left, right, top, bottom] = [58, svg.clientWidth - 6, 10, svg.clientHeight - 22];
  const add = (name, attributes, text = "") => {
    const element = svg.appendChild(document.createElementNS(svg.namespaceURI, name));
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    element.textContent = text;
    return element;
  };
  const indexOfLeast = (measure) =>
    samples.reduce((best, sample, index) => (measure(sample) < measure(samples[best]) ? index : best), 0);
  const peak = indexOfLeast(([, bytes]) => -bytes);
  const lastStep = samples.at(-1)[0] || 1;
  const highest = Math.max(1, samples[peak][1], ...limits.map(({ bytes }) => bytes));
  const x = (step) => left + ((right - left) * step) / lastStep;
  const y = (bytes) => bottom - ((bottom - top) * bytes) / highest;

  const points = samples.map(([step, bytes]) => `${x(step)},${y(bytes)}`).join(" ");
  add("polygon", { class: "area", points: `${x(samples[0][0])},${bottom} ${points} ${right},${bottom}` });
  const decade = 10 ** Math.floor(Math.log10(highest / 4));
  const tick = Math.max(1, [1, 2, 5, 10].find((multiple) => multiple * decade >= highest / 4) * decade);
  const power = Math.min(5, Math.floor(Math.log10(highest) / 3));
  for (let bytes = 0; bytes <= highest; bytes += tick) {
    const label = `${+(bytes / 1000 ** power).toFixed(2)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
    add("line", { class: "grid", x1: left, x2: right, y1: y(bytes), y2: y(bytes) });
    add("text", { x: left - 6, y: y(bytes) + 4, "text-anchor": "end" }, label);
  }
  add("polyline", { class: "curve", points });
  // Their names are in the key below the plot, where no curve or other label can cross them.
  for (const { kind, bytes } of limits) add("line", { class: kind, x1: left, x2: right, y1: y(bytes), y2: y(bytes) });
  add("text", { x: left, y: bottom + 17 }, "first op");
  add("text", { x: right, y: bottom + 17, "text-anchor": "end" }, `op ${lastStep.toLocaleString("en")}`);

  const marker = add("circle", { r: 4 });
  let marked;
  const mark = (index) => {
    marked = Math.max(0, Math.min(samples.length - 1, index));
    const [step, bytes, amount, place] = samples[marked];
    marker.setAttribute("cx", x(step));
    marker.setAttribute("cy", y(bytes));
    document.getElementById("memory-readout").textContent = `${amount} at ${place}`;
  };
  svg.onpointermove = (event) => {
    const pointer = event.clientX - svg.getBoundingClientRect().left;
    mark(indexOfLeast(([step]) => Math.abs(x(step) - pointer)));
  };
  svg.onkeydown = (event) => {
    const index = { ArrowLeft: marked - 1, ArrowRight: marked + 1, Home: 0, End: Infinity }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    mark(index);
  };
  svg.onpointerleave = svg.onblur = () => mark(peak);
  mark(peak);
}

if (data.memory.length) {
  const plot = () => plotMemory(data.memory, data.limits);
  addEventListener("resize", plot);
  plot();
}
