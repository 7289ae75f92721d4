// A row of a table opens on a click or Enter, to show its whole text and the judges' reasons.
for (const type of ["click", "keydown"]) {
  document.addEventListener(type, (event) => {
    const row = event.target.closest?.(".rows tbody tr");
    const isAsked = type === "click" ? getSelection().isCollapsed : event.key === "Enter";
    if (row && isAsked && !event.target.closest("a")) row.classList.toggle("open");
  });
}
