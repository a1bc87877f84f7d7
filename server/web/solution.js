// What a solution comes to: its verdict, its figures, where it loses the most, and its table.

import { figures, h, shortList } from "./dom.js";
import { bytes, count, nonFinite, percent, plural, real } from "./format.js";
import { profileCard } from "./profile.js";
import { tensorLink } from "./route.js";
import { ORDERS } from "./rows.js";
import { table } from "./table.js";
import { decibels, meter, scalesOf, shareMeter, timeOf } from "./types.js";
import { verdictCard } from "./verdict.js";

function predictions({ predicted, rewrites = [] }) {
  const { snr_db, goal_db, gains, bits_per_weight, integer_share, float_bytes } = predicted;
  const time = timeOf(predicted);
  return [
    [
      "Predicted output SNR",
      h(snr_db < (goal_db ?? -Infinity) ? "span.bad" : "span", decibels(snr_db)),
      `by ${gains} gains${rewrites.length ? `, with ${plural(rewrites.length, "rewrite")}` : ""}`,
    ],
    float_bytes && [
      "Weights",
      bytes(predicted.bytes),
      `${percent(predicted.bytes / float_bytes)} of ${bytes(float_bytes)} in float`,
    ],
    bits_per_weight
      ? ["Bits per weight", real(bits_per_weight, 3), "of those that are quantized"]
      : ["Integer work", percent(integer_share), "of the multiplications"],
    time && ["Predicted time", percent(time), "of the float model's"],
  ];
}

function headline({ rows, solution }) {
  const typed = rows.filter((row) => row.entry.storage);
  const distinct = (some) => count(new Set(some.map((row) => row.name)).size);
  const storages = [...new Set(typed.map((row) => row.entry.storage))];
  const worst = typed.reduce((db, row) => Math.min(db, row.db), Infinity);
  return figures(
    ...(solution.predicted ? predictions(solution) : []),
    [
      "Tensors quantized",
      [distinct(typed), h("small", ` of ${distinct(rows)}`)],
      storages.sort((a, b) => a.slice(1) - b.slice(1)).join(", "),
    ],
    !solution.predicted && typed.length > 0 && ["Worst own SNR", decibels(worst)],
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

function tensorTable(route, { solution, rows }, actions, signal) {
  const usual = solution.predicted ? "noise" : "snr";
  const columns = [
    ["tensor", "Tensor", "name"],
    ["kind", "Op", "model"],
    ["type", "Type"],
    ["scheme", "Scheme"],
    ["min.number", "Min"],
    ["max.number", "Max", "range"],
    ["snr", solution.predicted ? "Share of noise" : "Own SNR", usual],
  ];
  const most = rows.reduce((most, row) => Math.max(most, row.share), 0);
  const cellsOf = ({ name, entry, kind, where, summary, range, share, stale }) => {
    const link = tensorLink(route, name);
    link.title = name;
    const flaws = nonFinite(summary);
    return [
      h(
        "div",
        link,
        flaws && h(`span.tag.${summary.nan ? "bad" : "fair"}`, flaws),
        stale && h("span.tag.fair", "stale"),
        entry.rewritten && h("span.tag", "rewritten"),
        where && h("span.where", where),
      ),
      h("span", { title: entry.op }, kind),
      entry.storage
        ? [h("span.storage", entry.storage), h("span.scales", scalesOf(entry))]
        : h("span.muted", { title: entry.reason }, "not quantized"),
      entry.scheme,
      range && real(range[0]),
      range && real(range[1]),
      solution.predicted
        ? share > 0 && shareMeter(percent(share), share / most, "data")
        : entry.storage && meter(entry.snr_db),
    ];
  };
  const hint = "Search names, layers, ops and types";
  return table(route, rows, { columns, cellsOf, orders: ORDERS, usual, hint, actions }, signal);
}

/** `curve` stands among the charts, `saved` before the table, and `actions` on it. */
export function solutionCards(route, loaded, { curve, saved, actions }, signal) {
  const { solution, rows, hasGraph } = loaded;
  const typed = rows.filter((row) => row.entry.storage || row.share);
  const floats = solution.float_ops.length > 0 && floatOps(route, solution.float_ops);
  const profile = profileCard(route, typed, hasGraph);
  return [
    verdictCard(loaded),
    headline(loaded),
    (curve || profile) && h("div.pair", curve, profile),
    (floats || saved) && h("div.notes", floats, saved),
    tensorTable(route, loaded, actions, signal),
  ];
}
