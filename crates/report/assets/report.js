// Searching, filtering, sorting and paging of the rows that a report holds.
const PAGE = 25;

function readRow(element) {
  const cells = [...element.querySelectorAll("[data-name]")];
  const texts = [...element.querySelectorAll("th, .text, [data-name]")];
  return {
    element,
    text: texts.map((own) => own.textContent).join("\n").toLowerCase(),
    slices: Object.values(element.dataset),
    scores: cells.map(({ dataset }) => ({ ...dataset, value: Number(dataset.value) })),
  };
}

function matches(row, { q, slice, metric, state, min, max }) {
  const meets = (score) =>
    (!metric || score.name === metric) &&
    (!state || score.state === state) &&
    (!min || score.value >= Number(min)) &&
    (!max || score.value <= Number(max));
  return row.text.includes(q.trim().toLowerCase()) && (!slice || row.slices.includes(slice)) && row.scores.some(meets);
}

for (const browser of document.querySelectorAll(".browser")) {
  const [form, body, output] = ["form", "tbody", "output"].map((tag) => browser.querySelector(tag));
  const [previous, next] = browser.querySelectorAll("[data-step]");
  const all = [...body.rows].map(readRow);
  let sorted = all;
  let page = 0;

  const show = (wanted) => {
    const filters = Object.fromEntries(new FormData(form));
    const found = sorted.filter((row) => matches(row, filters));
    const pages = Math.max(1, Math.ceil(found.length / PAGE));
    page = wanted;
    body.replaceChildren(...found.slice(page * PAGE, (page + 1) * PAGE).map((row) => row.element));
    output.textContent = `${found.length} of ${all.length} rows, page ${page + 1} of ${pages}`;
    previous.disabled = page === 0;
    next.disabled = page + 1 === pages;
  };

  browser.querySelectorAll("[data-sort]").forEach((button, column) => {
    button.addEventListener("click", () => {
      const sign = button.parentElement.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      browser.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
      button.parentElement.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      // Rows without a number come last in either direction.
      const key = ({ scores }) => (Number.isNaN(scores[column].value) ? Infinity : sign * scores[column].value);
      sorted = [...all].sort((a, b) => key(a) - key(b) || 0);
      show(0);
    });
  });
  form.addEventListener("input", () => show(0));
  form.addEventListener("submit", (event) => event.preventDefault());
  previous.addEventListener("click", () => show(page - 1));
  next.addEventListener("click", () => show(page + 1));
  show(0);
}
