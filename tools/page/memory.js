// Plots the samples of memory. The marker rests on the peak, and follows the pointer.
function plotMemory(samples, capacity) {
  const svg = document.getElementById("memory");
  const [left, right, top, bottom] = [52, 594, 8, 122];
  const add = (name, attributes, text = "") => {
    const element = svg.appendChild(document.createElementNS(svg.namespaceURI, name));
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    element.textContent = text;
    return element;
  };
  const peak = samples.reduce((best, sample) => (sample[1] > best[1] ? sample : best));
  const lastStep = samples.at(-1)[0] || 1;
  const highest = Math.max(peak[1], capacity ?? 1);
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
    add("text", { x: left - 6, y: y(bytes) + 3, "text-anchor": "end" }, label);
  }
  add("polyline", { class: "curve", points });
  if (capacity) {
    add("line", { class: "limit", x1: left, x2: right, y1: y(capacity), y2: y(capacity) });
    add("text", { x: left + 4, y: y(capacity) + 11 }, "device memory");
  }
  add("text", { x: left, y: 136 }, "first op");
  add("text", { x: right, y: 136, "text-anchor": "end" }, `op ${lastStep.toLocaleString("en")}`);

  const marker = add("circle", { r: 3.5 });
  const mark = ([step, bytes, amount, place]) => {
    marker.setAttribute("cx", x(step));
    marker.setAttribute("cy", y(bytes));
    document.getElementById("memory-readout").textContent = `${amount} at ${place}`;
  };
  svg.addEventListener("pointermove", (event) => {
    const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const distance = (sample) => Math.abs(x(sample[0]) - pointer.x);
    mark(samples.reduce((best, sample) => (distance(sample) < distance(best) ? sample : best)));
  });
  svg.addEventListener("pointerleave", () => mark(peak));
  mark(peak);
}

if (data.memory.length) plotMemory(data.memory, data.capacity);
