// What the charts share.

// Empties the chart, and returns a function that adds an element to it.
function emptied(svg) {
  svg.replaceChildren();
  return (name, attributes, text = "") => {
    const element = svg.appendChild(document.createElementNS(svg.namespaceURI, name));
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    element.textContent = text;
    return element;
  };
}

function indexOfLeast(items, measure) {
  return items.reduce((best, item, index) => (measure(item) < measure(items[best]) ? index : best), 0);
}

// The next of 1, 2, 5, 10, 20 and so on, or of their tenths.
function roundStep(least) {
  const decade = 10 ** Math.floor(Math.log10(least));
  return ([1, 2, 5].find((multiple) => multiple * decade >= least) ?? 10) * decade;
}

// Marks the item nearest to the pointer, or the one that the arrow keys reach, and otherwise the one at `resting`.
function follow(svg, items, resting, mark, distance) {
  let marked;
  const move = (index) => mark((marked = Math.max(0, Math.min(items.length - 1, index))));
  svg.onpointermove = (event) => {
    const box = svg.getBoundingClientRect();
    move(indexOfLeast(items, (item) => distance(item, event.clientX - box.left, event.clientY - box.top)));
  };
  svg.onkeydown = (event) => {
    const index = { ArrowLeft: marked - 1, ArrowRight: marked + 1, Home: 0, End: Infinity }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    move(index);
  };
  svg.onpointerleave = svg.onblur = () => move(resting);
  move(resting);
}
