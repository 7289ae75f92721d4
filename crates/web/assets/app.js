// What the server's pages do besides following links. Only HTML that the server drew is ever inserted.
const find = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

let fading;
function say(text, tone) {
  Object.assign(find("#message"), { textContent: text, className: tone, hidden: !text });
  clearTimeout(fading);
  if (tone === "passed") fading = setTimeout(say, 3000, "", "");
}

async function post(path, body) {
  const options = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(path, options).catch(() => {
    throw new Error("The server does not answer, so this was not saved.");
  });
  const answer = await reply.json().catch(() => ({ error: reply.statusText }));
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

// Handles an event on whatever matches, one at a time, and shows what goes wrong.
function on(type, selector, handle) {
  let isBusy = false;
  document.addEventListener(type, async (event) => {
    const target = event.target.closest(selector);
    if (!target) return;
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    say("", "");
    try {
      await handle(target, event);
    } catch (error) {
      say(error.message, "failed");
    }
    isBusy = false;
  });
}

// The fields that are filled in, numbers as numbers.
function fields(form) {
  const filled = [...new FormData(form)].filter(([, value]) => value !== "");
  return Object.fromEntries(filled.map(([name, value]) => [name, form.elements[name].type === "number" ? Number(value) : value]));
}

async function load(url) {
  const page = new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");
  find("main").replaceWith(page.querySelector("main") ?? find("main"));
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-submit-on-change] select")) target.form.requestSubmit();
});

// Live progress
(async () => {
  while (find("[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    await load(location.href).catch(() => say("The server does not answer.", "failed"));
  }
})();

on("click", "[data-run]", async (button) => {
  if (isEdited()) throw new Error("The run uses the saved prompt. Save your edit first.");
  location.assign((await post("/api/runs", { pipeline: button.dataset.run })).next);
});

// Review
on("submit", "#new-queue", async (form) => {
  const options = { ...fields(form), shows_scores: form.elements.shows_scores.checked };
  location.assign((await post("/api/queues", options)).next);
});

if (find("#reviewer")) {
  const name = find("#reviewer input");
  name.value = localStorage.reviewer ?? "";
  name.addEventListener("input", () => (localStorage.reviewer = name.value));
}

on("submit", "#label", async (form, { submitter }) => {
  const { queue, at, reviewer } = form.dataset;
  await post("/api/labels", { queue, reviewer, at: Number(at), value: Number(submitter.value), ...fields(form) });
  const next = find("#next").href;
  await load(next);
  history.replaceState(null, "", next);
  scrollTo(0, 0);
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const isCommand = event.ctrlKey || event.metaKey;
  if (key === "Enter" && isCommand) find("#playground")?.requestSubmit();
  if (target.matches("input, textarea, select")) {
    if (key === "Escape") target.blur();
    return;
  }
  const control = all("[data-key]").find((own) => own.dataset.key === key);
  // A key that is held down must not label rows that nobody has read.
  if (!control || isCommand || event.altKey || event.repeat) return;
  event.preventDefault();
  control.matches("textarea") ? control.focus() : control.click();
});

// Playground
function isEdited() {
  const text = find("#playground textarea");
  return text !== null && text.value !== text.defaultValue;
}

addEventListener("beforeunload", (event) => isEdited() && event.preventDefault());

on("submit", "#playground", async (form) => {
  const trial = find("#trial");
  trial.ariaBusy = true;
  const asked = post("/api/playground/try", { prompt: form.dataset.prompt, text: "", ...fields(form) });
  trial.innerHTML = (await asked.finally(() => (trial.ariaBusy = false))).html;
});

on("click", "#save", async ({ form }) => {
  const text = form.elements.text.value;
  form.dataset.version = (await post("/api/playground/save", { ...form.dataset, text })).version;
  form.elements.text.defaultValue = text;
  say("Saved.", "passed");
});

on("click", ".marks button", async (button) => {
  const { trial, at } = button.parentElement.dataset;
  await post("/api/playground/mark", { run: trial, at: Number(at), is_good: button.value === "good" });
  for (const own of button.parentElement.children) own.ariaPressed = own === button;
  const marks = all(`[data-trial="${trial}"] [aria-pressed=true]`);
  find(`[data-tally="${trial}"]`).textContent = `${marks.filter((own) => own.value === "good").length} of ${marks.length}`;
});

// The guided form
function answers(form) {
  const columns = Object.fromEntries(all("[data-role]").filter((own) => own.value).map((own) => [own.name, own.value]));
  for (const metric of all("[data-needs]")) {
    const needs = metric.dataset.needs.split(" ").filter(Boolean);
    metric.disabled = !columns.messages && !needs.every((role) => columns[role]);
  }
  return { ...fields(form), data: form.dataset.data, columns, metrics: new FormData(form).getAll("metrics") };
}

let drafts = 0;
async function redraft() {
  const [turn, given] = [++drafts, answers(find("#setup"))];
  const { text, problem } = await post("/api/pipelines/draft", given).catch((error) => ({ problem: error.message }));
  if (turn !== drafts) return;
  find("#draft").textContent = text ?? "";
  Object.assign(find("#problem"), { textContent: problem, hidden: !problem || !given.metrics.length });
}

if (find("#setup")) {
  find("#setup").addEventListener("change", redraft);
  redraft();
}

on("submit", "#setup", async (form) => {
  const { pipeline } = await post("/api/pipelines", answers(form));
  const start = find("[data-run]");
  start.dataset.run = pipeline;
  start.disabled = false;
  say(`Saved ${pipeline}.`, "passed");
});
