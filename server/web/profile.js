// The predicted signal-to-noise ratio along the model. Bars hang from a ratio that is plenty, so
// the longer a bar, the worse the tensor.

import { block, chart, legend, path, stretches } from "./chart.js";
import { h, nameOf, svg } from "./dom.js";
import { go, runRoute, urlOf } from "./route.js";
import { decibels, FAIR_DB, gradeOf, POOR_DB } from "./types.js";

const PLENTY_DB = 50;
const WIDEST_BAR_PX = 14;

const worstOf = (rows) => rows.reduce((a, b) => (b.db < a.db ? b : a));

export function profileChart(route, rows, hasGraph) {
  const floor = Math.min(worstOf(rows).db, POOR_DB) - 2;
  const plan = (width) => ({
    x: { domain: [0, rows.length], ticks: [] },
    y: { domain: [floor, PLENTY_DB], least: 10, text: (db) => `${db} dB` },
    draw({ x, y, box }) {
      const bars = { good: [], fair: [], bad: [] };
      const spots = stretches(rows, width / 3).map(({ first, items }) => {
        const worst = worstOf(items);
        const [left, right] = [x(first), x(first + items.length)];
        const gap = Math.max(0.5, (right - left - WIDEST_BAR_PX) / 2);
        bars[gradeOf(worst.db)].push(block(left + gap, right - gap, box.top, y(worst.db)));
        const lines = () => [
          nameOf(worst.name),
          worst.where && h("span.muted", worst.where),
          [decibels(worst.db), worst.entry.storage, worst.kind].filter(Boolean).join(" · "),
          items.length > 1 && `the worst of ${items.length} neighbours`,
        ];
        return {
          left,
          right,
          lines,
          open: () => go(urlOf({ ...runRoute(route), tensor: worst.name })),
        };
      });
      const order = hasGraph ? "from the model's inputs to its outputs" : "by name";
      const at = { x: (box.left + box.right) / 2, y: box.bottom + 17 };
      const marks = Object.entries(bars).map(([grade, parts]) => path(grade, parts));
      return { spots, marks: [marks, svg("text", at, `Tensors, ${order}`)] };
    },
  });
  return {
    element: chart("Predicted signal-to-noise ratio of each tensor", 160, plan).element,
    legend: legend(
      ["bad", `under ${POOR_DB} dB`],
      ["fair", `under ${FAIR_DB} dB`],
      ["good", `${FAIR_DB} dB or more`],
    ),
  };
}
