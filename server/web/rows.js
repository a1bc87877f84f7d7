// Turns a solution into the rows of the table: one for each tensor, and for each operand that has
// a type of its own, since its tensor may be in float.

import { placesIn } from "./graph.js";

const natural = new Intl.Collator("en", { numeric: true });

/** The rows in the order of the model, or of their names if the run has no graph. */
export function rowsOf(solution, stats) {
  const places = placesIn(stats.graph);
  const summaries = new Map(Object.entries(stats.tensors));
  const entries = new Map(Object.entries(solution.tensors));
  const row = (name, entry) => {
    const summary = summaries.get(name);
    const source = places.get(name)?.op ?? (summary?.weight ? "weight" : "");
    const kind = entry.op ? `into ${places.get(entry.output)?.op ?? entry.op}` : source;
    const where = places.get(name)?.where;
    const words = [name, where, kind, entry.op, entry.storage ?? "float", entry.scheme];
    if (entry.rewritten) words.push("rewritten");
    if (summary?.nan) words.push("nan");
    if (summary?.pos_inf || summary?.neg_inf) words.push("inf");
    return {
      name,
      entry,
      kind,
      where,
      summary,
      range: entries.get(name).range,
      db: entry.snr_db ?? Infinity,
      at: places.get(name)?.at ?? places.size,
      words: words.join(" ").toLowerCase(),
    };
  };
  const rows = [...entries].map(([name, entry]) => row(name, entry));
  for (const use of solution.uses) rows.push(row(use.tensor, use));
  rows.sort((a, b) => a.at - b.at || natural.compare(a.name, b.name));
  for (const [i, each] of rows.entries()) each.at = i;
  return rows;
}

const width = (row) => (row.range ? row.range[1] - row.range[0] : -1);

const ORDERS = new Map([
  ["snr", (a, b) => a.db - b.db],
  ["name", (a, b) => natural.compare(a.name, b.name)],
  ["model", (a, b) => a.at - b.at],
  ["range", (a, b) => width(b) - width(a)],
]);

/** `order` is a key of ORDERS, with a minus before it for the reverse. */
export function sorted(rows, order) {
  const compare = ORDERS.get(order.replace(/^-/, "")) ?? ORDERS.get("snr");
  const all = rows.toSorted(compare);
  return order.startsWith("-") ? all.reverse() : all;
}

export function matching(rows, query) {
  const wanted = query.toLowerCase().split(/\s+/);
  return rows.filter((row) => wanted.every((word) => row.words.includes(word)));
}
