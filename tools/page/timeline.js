// Draws kernels above collectives, and the exposed end of each collective in another colour. The marker rests on the
// most exposed one.
function plotTimeline(stretches, step) {
  const svg = document.getElementById("timeline");
  const add = emptied(svg);
  const [left, right, height, bottom] = [72, svg.clientWidth - 6, 26, 62];
  const x = (seconds) => left + ((right - left) * seconds) / step;
  const y = (isCollective) => (isCollective ? 34 : 3);
  const box = (start, seconds, isCollective) => ({ x: x(start), y: y(isCollective), width: x(seconds) - left, height });

  const tick = roundStep(step / Math.max(2, (right - left) / 110));
  const power = Math.max(0, Math.min(3, -Math.floor(Math.log10(step) / 3)));
  for (let seconds = 0; seconds <= step; seconds += tick) {
    const label = `${+(seconds * 1000 ** power).toPrecision(3)} ${["s", "ms", "µs", "ns"][power]}`;
    add("line", { class: "grid", x1: x(seconds), x2: x(seconds), y1: 0, y2: bottom + 4 });
    add("text", { x: x(seconds), y: bottom + 17, "text-anchor": x(seconds) > right - 25 ? "end" : "middle" }, label);
  }
  add("text", { x: left - 6, y: y(false) + 17, "text-anchor": "end" }, "compute");
  add("text", { x: left - 6, y: y(true) + 17, "text-anchor": "end" }, "collectives");
  for (const { start, seconds, exposed, isCollective } of stretches) {
    const hidden = Math.max(0, seconds - exposed);
    if (hidden) add("rect", { class: isCollective ? "hidden" : "kernel", ...box(start, hidden, isCollective) });
    if (exposed) add("rect", { class: "exposed", ...box(start + hidden, exposed, true) });
  }

  const marker = add("rect", { class: "marker" });
  const mark = (index) => {
    const { start, seconds, isCollective, text } = stretches[index];
    for (const [key, value] of Object.entries(box(start, seconds, isCollective))) marker.setAttribute(key, value || 1);
    document.getElementById("timeline-readout").textContent = text;
  };
  const distance = ({ start, seconds, isCollective }, across, down) =>
    Math.max(0, x(start) - across, across - x(start + seconds)) + (isCollective === down > y(true) - 3 ? 0 : right);
  follow(svg, stretches, indexOfLeast(stretches, ({ exposed }) => -exposed), mark, distance);
}

if (data.timeline.length) {
  const plot = () => plotTimeline(data.timeline, data.step);
  addEventListener("resize", plot);
  plot();
}
