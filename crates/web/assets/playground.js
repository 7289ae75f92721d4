// The prompt editor. An edit keeps the version of the file that it began from, through reloads too.
import { conclude, fields, find, on, post, refresh, say } from "./page.js";

const form = find("#playground");
const editor = form.elements.text;
const place = JSON.parse(form.dataset.place);

// A bare /playground means the first prompt, which may be another by the time the page is drawn again.
if (!location.search) history.replaceState(null, "", `?${new URLSearchParams(place)}`);

// The text and version that the edit began from. While there is none, the editor follows the file.
let base = null;
const isEdited = () => base !== null && editor.value !== base.text;

function startFromFile() {
  base = { text: editor.defaultValue, version: form.dataset.version };
}

function update() {
  if (editor.value === editor.defaultValue) base = null;
  else if (base === null) startFromFile();
  else if (!isEdited()) discard();

  if (isEdited()) sessionStorage.setItem(form.dataset.place, JSON.stringify({ base, text: editor.value }));
  else sessionStorage.removeItem(form.dataset.place);
  find("#edited").hidden = !isEdited();
  find("#conflict").hidden = !isEdited() || base.version === form.dataset.version;
  const stale = find("#stale");
  if (stale) stale.hidden = stale.dataset.text === editor.value;
}

function discard() {
  base = null;
  editor.value = editor.defaultValue;
}

const kept = JSON.parse(sessionStorage.getItem(form.dataset.place));
if (kept) [base, editor.value] = [kept.base, kept.text];
update();
editor.addEventListener("input", update);
addEventListener("drawn", () => {
  if (base === null) discard();
  update();
});

// Another page of this tab keeps the edit. Closing the tab would not.
let isFollowingLink = false;
document.addEventListener("click", (event) => (isFollowingLink = event.target.closest("a") !== null));
addEventListener("beforeunload", (event) => isEdited() && !isFollowingLink && event.preventDefault());

editor.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});

on("submit", "#playground", async () => {
  const replaces = new URLSearchParams(location.search).get("try");
  const started = await post("/api/playground/try", { ...place, text: "", ...fields(form), replaces });
  // Not awaited: the page of a running try is slow to come, and another try may replace it at once.
  conclude(started).catch((error) => say(error.message, "failed"));
});

on("click", "#save", async () => {
  const [text, version] = [editor.value, base?.version ?? form.dataset.version];
  const saved = await post("/api/playground/save", { ...place, text, version }).catch(async (error) => {
    await refresh().catch(() => {});
    throw error;
  });
  base = { text, version: saved.version };
  await conclude(saved);
});

on("click", "#start", async () => {
  if (isEdited()) throw new Error("The run uses the saved prompt. Save your edit first.");
  await conclude(await post("/api/runs", { pipeline: place.pipeline }));
});

on("click", "[data-edit]", (button) => {
  const { edit } = button.dataset;
  if (edit === "discard" && confirm("Discard your edit?")) discard();
  if (edit === "merged") startFromFile();
  if (edit === "restore" && (!isEdited() || confirm("Replace your edit?"))) editor.value = find("#stale").dataset.text;
  update();
  editor.focus();
});
