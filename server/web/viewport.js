// A table body that holds only the rows near the screen, so its cost is the same for any length.

import { h } from "./dom.js";

const ROW_PX = 36; // as tables.css has it
const SPARE_ROWS = 12;
// Browsers cannot lay out more than about 17 million pixels.
export const MOST_ROWS = 400000;

const MOVES = {
  ArrowDown: 1,
  ArrowUp: -1,
  PageDown: 20,
  PageUp: -20,
  End: Infinity,
  Home: -Infinity,
};

export function viewport(render, signal) {
  const spacer = () => h("tr.spacer", { "aria-hidden": "true" }, h("td"));
  const [above, below] = [spacer(), spacer()];
  const body = h("tbody", { onkeydown }, above, below);
  const shown = new Map();
  let items = [];

  // Rows that stay are left alone, since one of them may have the focus.
  function draw() {
    const top = body.isConnected ? -body.getBoundingClientRect().top : 0;
    const within = (i) => Math.min(Math.max(i, 0), items.length);
    const first = within(Math.floor(top / ROW_PX) - SPARE_ROWS);
    const end = within(Math.max(Math.ceil((top + innerHeight) / ROW_PX), 0) + SPARE_ROWS);
    for (const [i, row] of shown) if ((i < first || i >= end) && shown.delete(i)) row.remove();
    for (let i = first, previous = above; i < end; previous = shown.get(i++)) {
      if (shown.has(i)) continue;
      shown.set(i, render(items[i]));
      shown.get(i).ariaRowIndex = i + 2;
      previous.after(shown.get(i));
    }
    above.style.height = `${first * ROW_PX}px`;
    below.style.height = `${(items.length - end) * ROW_PX}px`;
  }

  function focus(index) {
    const i = Math.min(Math.max(index, 0), items.length - 1);
    if (!shown.has(i)) {
      scrollBy(0, body.getBoundingClientRect().top + i * ROW_PX - innerHeight / 2);
      draw();
    }
    shown.get(i)?.querySelector("a").focus({ preventScroll: true });
    shown.get(i)?.scrollIntoView({ block: "nearest" });
  }

  function onkeydown(event) {
    if (!(event.key in MOVES) || event.altKey || event.metaKey) return;
    event.preventDefault();
    focus(event.target.closest("tr").ariaRowIndex - 2 + MOVES[event.key]);
  }

  function show(all) {
    items = all.slice(0, MOST_ROWS);
    for (const row of shown.values()) row.remove();
    shown.clear();
    draw();
  }

  for (const event of ["scroll", "resize"]) addEventListener(event, draw, { signal });
  return { body, show, focus };
}
