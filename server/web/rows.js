// Turns a solution into the rows of the table: one for each tensor, and for each other type in
// which ops read it, since the tensor itself may be in float.

import { placesIn } from "./graph.js";

const natural = new Intl.Collator("en", { numeric: true });

export const byName = { compare: (a, b) => natural.compare(a.name, b.name) };

/** Groups the uses that share one rounding. Each shows all its noise, which must count once. */
export function roundingsIn(uses) {
  const key = (use) => `${use.storage} ${use.scales} ${use.noise_share} ${use.tensor}`;
  return [...Map.groupBy(uses, key).values()];
}

/** The step of the newest weights, if they have any. */
function weightsStepOf(summaries) {
  const steps = [...summaries.values()].filter((each) => each.weight && each.steps);
  return steps.reduce((latest, each) => Math.max(latest, each.steps[1]), 0);
}

/**
 * Gives the `rows` in the order of the model, or of their names if the run has no graph. A row is
 * `stale` if its statistics were taken with weights from well before `weightsStep`.
 */
export function rowsOf(solution, stats) {
  const places = placesIn(stats.graph);
  const summaries = new Map(Object.entries(stats.tensors));
  const entries = new Map(Object.entries(solution.tensors));
  const weightsStep = weightsStepOf(summaries);
  // A solve's own window is a tenth of the steps, so that much is as fresh as it asks for.
  const isStale = (name, { weight, steps } = {}) =>
    Boolean(steps) &&
    !weight &&
    steps[Object.hasOwn(solution.widened, name) ? 0 : 1] < 0.9 * weightsStep;
  const row = (name, entry, readers = []) => {
    const summary = summaries.get(name);
    const source = places.get(name)?.op ?? (summary?.weight ? "weight" : "");
    const kinds = new Set(readers.map((use) => places.get(use.output)?.op ?? use.op));
    const into = `into ${readers.length > 1 ? `${readers.length} ` : ""}${[...kinds].join(", ")}`;
    const kind = readers.length ? into : source;
    const where = places.get(name)?.where;
    const stale = isStale(name, summary);
    const ops = readers.map((use) => use.op).join(" ");
    const words = [name, where, kind, ops, entry.storage ?? "float", entry.scheme];
    if (entry.rewritten) words.push("rewritten");
    if (stale) words.push("stale");
    if (summary?.nan) words.push("nan");
    if (summary?.pos_inf || summary?.neg_inf) words.push("inf");
    return {
      name,
      entry,
      kind,
      where,
      summary,
      stale,
      range: entries.get(name).range,
      db: entry.snr_db ?? Infinity,
      share: entry.noise_share ?? 0,
      at: places.get(name)?.at ?? places.size,
      words: words.join(" ").toLowerCase(),
    };
  };
  const rows = [...entries].map(([name, entry]) => row(name, entry));
  for (const uses of roundingsIn(solution.uses)) rows.push(row(uses[0].tensor, uses[0], uses));
  rows.sort((a, b) => a.at - b.at || byName.compare(a, b));
  for (const [i, each] of rows.entries()) each.at = i;
  return { rows, weightsStep };
}

const width = (row) => (row.range ? row.range[1] - row.range[0] : -1);

export const ORDERS = {
  noise: { compare: (a, b) => b.share - a.share || a.db - b.db, falls: true },
  snr: { compare: (a, b) => a.db - b.db },
  name: byName,
  model: { compare: (a, b) => a.at - b.at },
  range: { compare: (a, b) => width(b) - width(a), falls: true },
};
