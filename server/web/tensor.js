// A tensor: its type, its values, and the explanation.

import { call } from "./api.js";
import { channelsCard } from "./channels.js";
import { card, figures, h, put } from "./dom.js";
import { connectionsCard, explanationCard } from "./explanation.js";
import { failure } from "./failure.js";
import { nonFinite, percent, plural, range, roughCount, steps } from "./format.js";
import { neighbours, placesIn } from "./graph.js";
import { clippedBy, histogramCard } from "./histogram.js";
import { historyCard } from "./history.js";
import { titleBar } from "./options.js";
import { dataParams, solveParams } from "./route.js";
import { roundingsIn } from "./rows.js";
import { decibels, noiseOf, scalesOf } from "./types.js";

/** A tensor's statistics are worth seeing also where the solve fails, so errors are values here. */
async function tryCall(...parts) {
  try {
    return { value: await call(...parts) };
  } catch (error) {
    if (error.code === "unauthenticated") throw error;
    return { error };
  }
}

async function readStats(route, signal) {
  const params = { ...dataParams(route), tensors: [route.tensor], detail: true };
  const read = (more) => tryCall("stats", { ...params, ...more }, signal);
  const stats = await read({ to_solve: true });
  // A rank is missing; or the tensor was not observed, but the graph still has its neighbours.
  if (stats.error?.code === "unsolvable") return read({});
  if (stats.error?.code === "not_found") return read({ to_solve: true, tensors: [] });
  return stats;
}

/** The tensor's own type or, if it is in float, that of the operand which loses the most. */
function shownType(explained) {
  if (explained?.type) return explained;
  return explained?.uses.toSorted((a, b) => a.snr_db - b.snr_db)[0];
}

/** A rewrite changes the values before they are rounded, and a format's scales come later. */
function describesValues(entry) {
  return entry && !entry.rewritten && !entry.format;
}

function clipping(entry, summary) {
  const clipped = clippedBy(entry, summary);
  const label = entry.fused ? "Cut or clipped" : "Clipped";
  if (!clipped) return [label, "some", "no histogram tells how many"];
  if (!clipped.n) return [label, "none", "every value is in range"];
  return [label, percent(clipped.share), `about ${plural(clipped.n, "value")}`];
}

function shareOf(explained) {
  const roundings = [explained, ...roundingsIn(explained.uses).map(([use]) => use)];
  const share = roundings.reduce((sum, each) => sum + (each.noise_share ?? 0), 0);
  return ["Share of noise", share ? percent(share) : "next to none", "in the model's outputs"];
}

function headline(explained, entry, summary, hasOps) {
  const finite = summary && summary.min !== null;
  const values = finite ? [summary.min, summary.max] : explained?.range;
  const flaws = nonFinite(summary);
  return figures(
    explained && [
      entry?.op ? "Type as an operand" : "Type",
      entry ? [entry.storage, h("small", ` ${entry.scheme}`)] : "not quantized",
      entry && [scalesOf(entry, true), entry.rewritten && ", after a rewrite"],
    ],
    entry && hasOps && shareOf(explained),
    entry && [
      "Own SNR",
      decibels(entry.snr_db),
      entry.snr_db < 100 && `noise is ${percent(noiseOf(entry.snr_db))} of its signal`,
    ],
    values && ["Range", range(values), summary?.steps && steps(summary.steps)],
    describesValues(entry) && finite && clipping(entry, summary),
    summary && [
      "Finite values",
      summary.count || !finite ? roughCount(summary.count) : "not counted",
      flaws ? h("span.bad", `and ${flaws}`) : plural(summary.batches, "observation"),
    ],
  );
}

/** It reads all the tensor's steps, so the rest of the view does not wait for it. */
function laterHistory(route, entry, used, signal) {
  const slot = h("div.slot", card("Range over training", null, h("p.muted", "Reading all steps…")));
  const { run, attempt, tensor } = route;
  call("history", { run, attempt, tensor, histograms: true }, signal).then(
    (history) => put(slot, historyCard(history, entry, used)),
    (error) => put(slot, failure(route, error)),
  );
  return slot;
}

export async function tensorView(route, signal) {
  const [{ value: explained, error }, { value: stats }] = await Promise.all([
    tryCall("explain", { ...solveParams(route), tensor: route.tensor }, signal),
    readStats(route, signal),
  ]);
  const [summary] = Object.values(stats?.tensors ?? {});
  const around = neighbours(route.tensor, stats?.graph);
  const entry = shownType(explained);
  const drawn = describesValues(entry) ? entry : undefined;
  const role = summary
    ? summary.weight
      ? "Weight"
      : "Activation"
    : explained && "Unobserved tensor";
  const where = placesIn(stats?.graph).get(route.tensor)?.where;
  const subtitle = [role, where && ` ${where}`];
  const why = explained && explanationCard(route, explained, around);
  const connections = connectionsCard(route, explained?.tied ?? [], around);
  return [
    titleBar(route, subtitle, stats),
    error && failure(route, error),
    (explained || summary) && headline(explained, entry, summary, stats?.graph?.ops?.length > 0),
    h(
      "div.columns",
      summary &&
        h(
          "div.stack.charts",
          histogramCard(summary, drawn),
          laterHistory(route, drawn, summary.steps, signal),
          channelsCard(summary, drawn),
        ),
      (why || connections) && h("div.stack", why, connections),
    ),
  ];
}
