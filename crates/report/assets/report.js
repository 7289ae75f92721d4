// Searching, filtering, sorting and paging of the rows that a report holds.
const PAGE = 25;

// Without script, as in some mail programs, every row is open and the controls are hidden.
document.documentElement.classList.add("scripted");

// As a reader sees it: a line break is a space.
const folded = (text) => text.trim().replace(/\s+/g, " ").toLowerCase();

function readRow(element) {
  const cells = [...element.querySelectorAll("[data-name]")];
  const texts = [...element.querySelectorAll("th, .text, [data-name]")];
  return {
    element,
    text: texts.map((own) => folded(own.textContent)).join("\n"),
    slices: Object.values(element.dataset),
    scores: cells.map(({ dataset }) => ({ ...dataset, value: Number(dataset.value) })),
  };
}

function matches(row, { q, slice, metric, state, min, max }) {
  const meets = (score) =>
    (metric ? score.name === metric : score.quality) &&
    (!state || score.state === state) &&
    (!min || score.value >= Number(min)) &&
    (!max || score.value <= Number(max));
  const hasScore = !(state || min || max) || row.scores.some(meets);
  return row.text.includes(folded(q)) && (!slice || row.slices.includes(slice)) && hasScore;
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

  for (const button of browser.querySelectorAll("[data-sort]")) {
    button.addEventListener("click", () => {
      const sign = button.parentElement.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      browser.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
      button.parentElement.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      // Rows without a number come last in either direction.
      const key = ({ scores }) => {
        const { value } = scores.find((score) => score.name === button.dataset.sort);
        return Number.isNaN(value) ? Infinity : sign * value;
      };
      sorted = [...all].sort((a, b) => key(a) - key(b) || 0);
      show(0);
    });
  }
  form.addEventListener("input", () => show(0));
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const button of [previous, next]) {
    button.addEventListener("click", () => {
      show(page + Number(button.dataset.step));
      body.rows[0]?.focus({ preventScroll: true });
      browser.scrollIntoView();
    });
  }
  show(0);
}
