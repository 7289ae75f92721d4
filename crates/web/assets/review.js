// Labelling. A key acts on the row that is on the screen, however slow the connection is.
import { all, find, load, on, post, say } from "./page.js";

// How long a typed 1 waits to become 10.
const NEXT_DIGIT_MS = 700;

const name = find("#reviewer input");
if (name) {
  name.value = localStorage.reviewer ?? "";
  name.addEventListener("input", () => (localStorage.reviewer = name.value));
}

// Saves reach the server in the order in which they were made.
let saves = Promise.resolve();
// Rises with each thing that the reviewer does. A move that was asked for before that is dropped.
let turn = 0;
let isMoving = false;

const hasNewComment = (box) => box && box.value !== box.defaultValue;

function save(form, value) {
  const { queue, at, reviewer } = form.dataset;
  const box = form.elements.comment;
  const body = { queue, reviewer, at: Number(at), value, comment: box.value };
  const saved = saves.then(() => post("/api/labels", body, { keepalive: true })).then(() => (box.defaultValue = body.comment));
  saves = saved.catch(() => {});
  return saved;
}

async function saveComment() {
  await saves;
  const form = find("#label");
  if (hasNewComment(form?.elements.comment)) await save(form);
}

function stay() {
  turn += 1;
  isMoving = false;
}

// Shows another row once `saving` has succeeded, unless the reviewer has done something else by then.
async function move(url, saving) {
  const own = ++turn;
  isMoving = true;
  try {
    await saving;
    if (own !== turn) return;
    const fresh = await load(url).catch(() => {
      throw new Error("Your work is saved, but the next row did not load. Press → to try again.");
    });
    if (own !== turn) return;
    find("main").replaceWith(fresh);
    history.replaceState(null, "", url);
    scrollTo(0, 0);
  } catch (error) {
    say(error.message, "failed");
  } finally {
    if (own === turn) isMoving = false;
  }
}

let isRating = false;
function rate(button) {
  if (isMoving) return;
  const { form } = button;
  const saved = save(form, Number(button.value)).then(() => {
    for (const other of form.querySelectorAll(".choices button")) other.ariaPressed = other === button;
  });
  isRating = true;
  move(form.dataset.onward, saved).finally(() => (isRating = false));
}

on("click", ".choices button", rate);

on("click", "a[data-key]", (link) => {
  // Back, just after a rating, means the row that was rated.
  if (isRating && isMoving && link.dataset.key === "ArrowLeft") stay();
  else move(link.href, saveComment());
});

document.addEventListener("focusin", ({ target }) => target.matches("textarea") && stay());
document.addEventListener("focusout", ({ target }) => {
  if (target.matches("textarea")) saveComment().catch((error) => say(error.message, "failed"));
});
addEventListener("beforeunload", (event) => hasNewComment(find("#label textarea")) && event.preventDefault());

let digits = "";
let waiting;
const numbered = () => all(".choices [data-number]");

function rateTyped() {
  clearTimeout(waiting);
  const button = numbered().find((own) => own.value === digits);
  digits = "";
  if (button) rate(button);
}

function typeDigit(digit) {
  clearTimeout(waiting);
  digits += digit;
  const mayGoOn = numbered().some(({ value }) => value !== digits && value.startsWith(digits));
  if (mayGoOn) waiting = setTimeout(rateTyped, NEXT_DIGIT_MS);
  else rateTyped();
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (target.matches("input, textarea")) {
    if (key === "Escape") target.blur();
    return;
  }
  // A key that is held down must not label rows that nobody has read.
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (/^[-0-9]$/.test(key)) {
    if (!isMoving) typeDigit(key);
    return;
  }
  if (digits) rateTyped();
  const control = all("[data-key]").find((own) => own.dataset.key === key);
  if (!control) return;
  event.preventDefault();
  control.matches("textarea") ? control.focus() : control.click();
});
