// Plots the samples of memory in pixels, so that labels keep their size. The marker follows the pointer or the arrow
// keys, and otherwise rests on the peak.
function plotMemory(samples, limits) {
  const svg = document.getElementById("memory");
  const add = emptied(svg);
  const [left, right, top, bottom] = [58, svg.clientWidth - 6, 10, svg.clientHeight - 22];
  const peak = indexOfLeast(samples, ([, bytes]) => -bytes);
  const lastStep = samples.at(-1)[0] || 1;
  const highest = Math.max(1, samples[peak][1], ...limits.map(({ bytes }) => bytes));
  const x = (step) => left + ((right - left) * step) / lastStep;
  const y = (bytes) => bottom - ((bottom - top) * bytes) / highest;

  const points = samples.map(([step, bytes]) => `${x(step)},${y(bytes)}`).join(" ");
  add("polygon", { class: "area", points: `${x(samples[0][0])},${bottom} ${points} ${right},${bottom}` });
  const tick = Math.max(1, roundStep(highest / 4));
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
  const mark = (index) => {
    const [step, bytes, amount, place] = samples[index];
    marker.setAttribute("cx", x(step));
    marker.setAttribute("cy", y(bytes));
    document.getElementById("memory-readout").textContent = `${amount} at ${place}`;
  };
  follow(svg, samples, peak, mark, ([step], across) => Math.abs(x(step) - across));
}

if (data.memory.length) {
  const plot = () => plotMemory(data.memory, data.limits);
  addEventListener("resize", plot);
  plot();
}
