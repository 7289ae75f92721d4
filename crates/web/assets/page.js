// What every page does besides following links. A page's state is in its address or on the server,
// and only HTML that the server drew is ever inserted.
export const find = (selector) => document.querySelector(selector);
export const all = (selector) => [...document.querySelectorAll(selector)];

const SILENT = "The server does not answer.";

let fading;
export function say(text = "", tone = "") {
  Object.assign(find("#message"), { textContent: text, className: tone, hidden: !text });
  clearTimeout(fading);
  if (tone === "passed") fading = setTimeout(say, 4000);
}

export async function post(path, body, options) {
  const headers = { "content-type": "application/json" };
  const reply = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), ...options }).catch(() => {
    throw new Error("The server does not answer, so this may not have been done.");
  });
  const answer = await reply.json().catch(() => ({ error: reply.statusText }));
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

// The `main` element of the page at this address.
export async function load(url) {
  const text = await fetch(url)
    .then((reply) => reply.text())
    .catch(() => {
      throw new Error(SILENT);
    });
  const main = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  if (!main) throw new Error(text);
  if (find("#message").textContent === SILENT) say();
  return main;
}

// Elements with equal keys are the same element in two drawings of a page.
function key(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const isChoice = node.matches("option, [type=checkbox]");
  return [node.nodeName, node.id, node.getAttribute("name"), isChoice ? node.value : node.classList[0]].join();
}

// Changes `old` to look like `fresh`. Focus, scrolling, open sections and typed text stay as they are.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const rest = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    const candidates = child.nodeType === Node.ELEMENT_NODE ? rest : rest.slice(0, 1);
    const place = candidates.findIndex((node) => key(node) === key(child));
    if (place < 0) {
      old.insertBefore(child, rest[0] ?? null);
    } else {
      for (const gone of rest.splice(0, place)) gone.remove();
      morph(rest.shift(), child);
    }
  }
  for (const gone of rest) gone.remove();
}

// Draws the page at the present address again. Of several requests, the last one wins.
let latest = 0;
export async function refresh() {
  const turn = ++latest;
  const fresh = await load(location.href);
  if (turn !== latest) return;
  morph(find("main"), fresh);
  dispatchEvent(new Event("drawn"));
  follow();
}

// Keeps a live page up to date. The server itself makes a request for a `held` page wait.
let isFollowing = false;
async function follow() {
  if (isFollowing) return;
  isFollowing = true;
  const pause = () => new Promise((resolve) => setTimeout(resolve, 1000));
  while (find("main[data-live]")) {
    if (find("main").dataset.live !== "held") await pause();
    await refresh().catch((error) => {
      say(error.message, "failed");
      return pause();
    });
  }
  isFollowing = false;
}
follow();

// Handles an event on whatever matches, and shows what goes wrong. A double click counts once.
export function on(type, selector, handle) {
  const busy = new WeakSet();
  document.addEventListener(type, async (event) => {
    const target = event.target.closest(selector);
    if (!target) return;
    event.preventDefault();
    if (busy.has(target) || event.detail > 1) return;
    busy.add(target);
    say();
    try {
      await handle(target, event);
    } catch (error) {
      say(error.message, "failed");
    }
    busy.delete(target);
  });
}

// The fields that are filled in: numbers as numbers, and a ticked box as true.
export function fields(form) {
  const typed = ([name, value]) => [name, { number: Number(value), checkbox: true }[form.elements[name].type] ?? value];
  return Object.fromEntries([...new FormData(form)].filter(([, value]) => value !== "").map(typed));
}

// Follows the server's answer to an action: the page's new address, another page, and what to say.
export async function conclude({ here, next, message, warning }) {
  if (here) history.replaceState(null, "", here);
  if (next) {
    location.assign(next);
    // The action stays busy until the page is gone.
    await new Promise(() => {});
  }
  await refresh();
  if (warning || message) say(warning ?? message, warning ? "undecided" : "passed");
}

// Text that was typed into such a form exists nowhere else until it is sent.
let hasUnsent = false;
document.addEventListener("input", ({ target }) => (hasUnsent ||= target.matches("[data-unsent] textarea")));
addEventListener("beforeunload", (event) => hasUnsent && event.preventDefault());

on("click", "[data-post]", async (button) => {
  const { post: path, body = "{}", confirm: question, sends } = button.dataset;
  if ((sends && !button.form.reportValidity()) || (question && !confirm(question))) return;
  const sent = { fields: () => fields(button.form), answers: () => ({ answers: [...new FormData(button.form)] }) };
  const answer = await post(path, { ...sent[sends]?.(), ...JSON.parse(body) });
  hasUnsent = false;
  await conclude(answer);
});

// A form whose fields are the page's address. Each change of a `step` form is one step of Back.
function mirror(form) {
  const query = `?${new URLSearchParams(new FormData(form))}`;
  const isStep = form.dataset.address === "step" && query !== location.search;
  history[isStep ? "pushState" : "replaceState"](null, "", query);
  refresh().catch((error) => say(error.message, "failed"));
}

document.addEventListener("change", ({ target: { form } }) => {
  if (form?.matches("[data-address]")) mirror(form);
});

document.addEventListener("submit", (event) => {
  if (!event.target.matches("[data-address]") || event.submitter?.hasAttribute("formaction")) return;
  event.preventDefault();
  mirror(event.target);
});

// After Back, the server draws the page afresh, so that no control shows what the page does not.
addEventListener("popstate", () => location.reload());
addEventListener("pageshow", (event) => event.persisted && location.reload());
