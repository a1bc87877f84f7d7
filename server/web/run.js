// A run: its solution, and where that loses the most.

import { call, pollRuns } from "./api.js";
import { card, figures, h, put, shortList } from "./dom.js";
import { downloads } from "./download.js";
import { failure } from "./failure.js";
import { count, plural, steps } from "./format.js";
import { titleBar } from "./options.js";
import { profileChart } from "./profile.js";
import { redraw, solveParams, stepsOf, tensorLink } from "./route.js";
import { rowsOf } from "./rows.js";
import { tensorTable } from "./table.js";
import { decibels, FAIR_DB, gradeOf, POOR_DB } from "./types.js";

// Kept so that the way back from a tensor is instant, and leads to the same table.
let kept = null;

export function forgetSolution() {
  kept = null;
}

async function load(route, signal) {
  const params = solveParams(route);
  const key = JSON.stringify(params);
  if (kept?.key === key) return kept;
  // First, so that data which comes during the solve counts as new.
  const { runs } = await call("runs", {}, signal);
  const solving = call("solve", { ...params, format: "brief" }, signal);
  const reading = call("stats", { run: route.run, steps: stepsOf(route), to_solve: true }, signal);
  await Promise.allSettled([solving, reading]);
  const [solution, stats] = [await solving, await reading];
  const run = runs.find(({ name }) => name === route.run);
  kept = { key, run, solution, rows: rowsOf(solution, stats), hasGraph: Boolean(stats.graph) };
  return kept;
}

function headline({ run, rows, solution }) {
  const typed = rows.filter((row) => row.entry.storage).sort((a, b) => a.db - b.db);
  const under = (db) => typed.filter((row) => row.db < db).length;
  const distinct = (some) => new Set(some.map((row) => row.name)).size;
  const storages = [...new Set(typed.map((row) => row.entry.storage))];
  const flawed = (...keys) =>
    distinct(rows.filter((row) => keys.some((key) => row.summary?.[key])));
  const graded = (n, grade) => h(n ? `span.${grade}` : "span", count(n));
  const kinds = [...new Set(solution.float_ops.map((op) => op.kind))];
  // The solve may not reach back to the steps that had them.
  const earlier = run?.nan > 0 && !flawed("nan") && h("span.bad", "but other steps have some");
  const [worst, median] = [typed[0], typed[typed.length >> 1]];
  return figures(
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

/** Offers to solve again once the run has changed. A table that moved by itself could not be read. */
function news(solved, signal) {
  const note = h("span", { role: "status" });
  const onclick = () => redraw({ fresh: true });
  const button = h("button.link", { type: "button", onclick }, "Solve again");
  const check = (runs) => {
    const now = runs.find(({ name }) => name === solved?.name);
    const same = now?.batches === solved?.batches && now?.updated === solved?.updated;
    if (!same && !button.isConnected) put(note, " The run has changed since. ", button);
  };
  pollRuns(signal, check, () => {});
  return note;
}

export async function runView(route, signal) {
  let loaded;
  try {
    loaded = await load(route, signal);
  } catch (error) {
    if (error.code === "unauthenticated") throw error;
    return [titleBar(route), failure(route, error)];
  }
  const { run, solution, rows, hasGraph } = loaded;
  const widened = Object.keys(solution.widened).length;
  const subtitle = [
    solution.steps ? `Solved from ${steps(solution.steps)}` : "Solved from all its data",
    widened > 0 && `, and earlier ones for ${plural(widened, "tensor")}`,
    hasGraph ? "." : ", each tensor alone: the run has no graph.",
    news(run, signal),
  ];
  const typed = rows.filter((row) => row.entry.storage);
  const profile = typed.length > 0 && profileChart(route, typed, hasGraph);
  const floats = solution.float_ops.length > 0 && floatOps(route, solution.float_ops);
  return [
    titleBar(route, subtitle, solution.steps),
    headline(loaded),
    (profile || floats) &&
      card("Where quantization will hurt", profile.legend, profile.element, floats),
    tensorTable(route, rows, downloads(route), signal),
  ];
}
