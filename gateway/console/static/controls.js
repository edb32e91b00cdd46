// Keys for whatever has aria-keyshortcuts, and filters that apply as soon as they are chosen.
"use strict";

addEventListener("keydown", (event) => {
  // A key that is held down would vote on pairs that nobody has read.
  if (event.repeat || event.altKey || event.ctrlKey || event.metaKey) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  document.querySelector(`[aria-keyshortcuts~="${CSS.escape(key)}"]`)?.click();
});

addEventListener("change", (event) => event.target.closest(".filters")?.submit());
