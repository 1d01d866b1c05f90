// Tab stops at one row of each table. The arrow keys go on from there, and Enter or Space clicks.
function enterAt(row) {
  row.parentElement.querySelector("[tabindex]")?.removeAttribute("tabindex");
  row.tabIndex = 0;
}

for (const body of document.querySelectorAll("tbody")) {
  enterAt(body.rows[0]);
  body.addEventListener("click", (event) => enterAt(event.target.closest("tr")));
  body.addEventListener("keydown", (event) => {
    const row = event.target;
    const moves = {
      ArrowUp: row.previousElementSibling ?? row,
      ArrowDown: row.nextElementSibling ?? row,
      Home: body.firstElementChild,
      End: body.lastElementChild,
    };
    if (event.key in moves) {
      moves[event.key].tabIndex = 0;
      moves[event.key].focus();
      if (moves[event.key] !== row) row.removeAttribute("tabindex");
    } else if (event.key === "Enter" || event.key === " ") row.click();
    else return;
    event.preventDefault();
  });
}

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
    body.closest(".scroller").scrollTop = 0;
    enterAt(body.rows[0]);
  });
}
