// Each tensor's share of the outputs' noise, along the model.

import { block, chart, path, stretches } from "./chart.js";
import { card, h, nameOf, svg } from "./dom.js";
import { count, percent } from "./format.js";
import { go, runRoute, urlOf } from "./route.js";

const WIDEST_BAR_PX = 14;

const sumOf = (rows) => rows.reduce((sum, row) => sum + row.share, 0);
const worstOf = (rows) => rows.reduce((a, b) => (b.share > a.share ? b : a));

/** How few of the tensors cause half the noise. */
function concentration(rows) {
  const shares = rows.map((row) => row.share).sort((a, b) => b - a);
  let n = 0;
  for (let left = sumOf(rows) / 2; left > 0; n++) left -= shares[n];
  return `${count(n)} of ${count(rows.length)} ${n === 1 ? "causes" : "cause"} half of it`;
}

/** Gives nothing if no rounding causes any noise. A saved solution's rows are not `inOrder`. */
export function profileCard(route, rows, inOrder) {
  if (!rows.some((row) => row.share)) return null;
  const plan = (width) => {
    const bars = stretches(rows, width / 3).map((bar) => ({ ...bar, share: sumOf(bar.items) }));
    const draw = ({ x, y, box }) => {
      const parts = [];
      const spots = bars.map(({ first, items, share }) => {
        const worst = worstOf(items);
        const [left, right] = [x(first), x(first + items.length)];
        const gap = Math.max(0.5, (right - left - WIDEST_BAR_PX) / 2);
        if (share) parts.push(block(left + gap, right - gap, y(share), box.bottom));
        const lines = () => [
          nameOf(worst.name),
          worst.where && h("span.muted", worst.where),
          [percent(worst.share), worst.entry.storage, worst.kind].filter(Boolean).join(" · "),
          items.length > 1 && `the worst of ${items.length} neighbours, with ${percent(share)}`,
        ];
        const open = () => go(urlOf({ ...runRoute(route), tensor: worst.name }));
        return { left, right, lines, open };
      });
      const order = inOrder ? "from the model's inputs to its outputs" : "by name";
      const each = bars[0].items.length;
      const title = `Tensors${each > 1 ? ` in groups of ${count(each)}` : ""}, ${order}`;
      const at = { x: (box.left + box.right) / 2, y: box.bottom + 17 };
      return { spots, marks: [path("data", parts), svg("text", at, title)] };
    };
    return {
      x: { domain: [0, rows.length], ticks: [] },
      y: { domain: [0, worstOf(bars).share * 1.05], text: percent },
      draw,
    };
  };
  return card(
    "Where the noise comes from",
    h("span.muted", concentration(rows)),
    chart("Each tensor's share of the outputs' noise", 190, plan).element,
  );
}
