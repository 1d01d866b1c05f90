// A click on a heading sorts by its column: figures largest first, words from A. The next click reverses.
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const isNumber = heading.classList.contains("number");
    const descending = heading.ariaSort ? heading.ariaSort === "ascending" : isNumber;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = descending ? "descending" : "ascending";
    const words = new Intl.Collator("en", { numeric: true });
    const compare = (a, b) =>
      isNumber ? a.dataset.amount - b.dataset.amount : words.compare(a.textContent, b.textContent);
    const cell = (row) => row.cells[heading.cellIndex];
    body.append(...[...body.rows].sort((a, b) => compare(cell(a), cell(b)) * (descending ? -1 : 1)));
  });
}
