// What a solution comes to: its figures, where it loses the most, and its table.

import { card, figures, h, shortList } from "./dom.js";
import { count, plural } from "./format.js";
import { profileChart } from "./profile.js";
import { tensorLink } from "./route.js";
import { tensorTable } from "./table.js";
import { decibels, FAIR_DB, gradeOf, POOR_DB } from "./types.js";

function headline({ chosen, rows, solution }) {
  const typed = rows.filter((row) => row.entry.storage).sort((a, b) => a.db - b.db);
  const under = (db) => typed.filter((row) => row.db < db).length;
  const distinct = (some) => new Set(some.map((row) => row.name)).size;
  const storages = [...new Set(typed.map((row) => row.entry.storage))];
  const flawed = (...keys) =>
    distinct(rows.filter((row) => keys.some((key) => row.summary?.[key])));
  const graded = (n, grade) => h(n ? `span.${grade}` : "span", count(n));
  const kinds = [...new Set(solution.float_ops.map((op) => op.kind))];
  // The solve may not reach back to the steps that had them.
  const earlier = chosen?.nan > 0 && !flawed("nan") && h("span.bad", "but other steps have some");
  const { predicted, rewrites = [] } = solution;
  const [worst, median] = [typed[0], typed[typed.length >> 1]];
  return figures(
    predicted && [
      "Outputs' predicted SNR",
      h(
        `span.${predicted.snr_db < predicted.goal_db ? "bad" : "good"}`,
        decibels(predicted.snr_db),
      ),
      `by ${predicted.gains} gains${rewrites.length ? `, with ${plural(rewrites.length, "rewrite")}` : ""}`,
    ],
    [
      "Quantized",
      [count(distinct(typed)), h("small", ` of ${count(distinct(rows))}`)],
      storages.sort((a, b) => a.slice(1) - b.slice(1)).join(", "),
    ],
    worst && [
      "Worst SNR",
      h(`span.${gradeOf(worst.db)}`, decibels(worst.db)),
      `median ${decibels(median.db)}`,
    ],
    [
      `Under ${FAIR_DB} dB`,
      graded(under(FAIR_DB), "fair"),
      `${count(under(POOR_DB))} under ${POOR_DB} dB`,
    ],
    [
      "Ops in float",
      count(solution.float_ops.length),
      kinds.length > 2 ? `of ${kinds.length} kinds` : kinds.join(", "),
    ],
    [
      "Tensors with NaN",
      graded(flawed("nan"), "bad"),
      earlier || `${count(flawed("pos_inf", "neg_inf"))} with infinity`,
    ],
  );
}

function floatOps(route, ops) {
  const groups = [...Map.groupBy(ops, (op) => op.kind)].flatMap(([, some]) => [
    ...Map.groupBy(some, (op) => op.reason).values(),
  ]);
  const group = (some) => [
    h("p", h("strong", `${count(some.length)} × ${some[0].kind}`), `: ${some[0].reason}`),
    shortList("ul.chips", some, (op) => tensorLink(route, op.output), 6),
  ];
  const title = h(
    "summary",
    `Why ${plural(ops.length, "op")} ${ops.length > 1 ? "stay" : "stays"} in float`,
  );
  return h("details", title, shortList("ul.stack", groups, group));
}

/** `actions` stand above the table, and `between` before it. */
export function solutionCards(route, loaded, { actions, between }, signal) {
  const { solution, rows, hasGraph } = loaded;
  const typed = rows.filter((row) => row.entry.storage);
  const profile = typed.length > 0 && profileChart(route, typed, hasGraph);
  const floats = solution.float_ops.length > 0 && floatOps(route, solution.float_ops);
  return [
    headline(loaded),
    (profile || floats) &&
      card("Where quantization will hurt", profile.legend, profile.element, floats),
    between,
    tensorTable(route, rows, actions, signal),
  ];
}
