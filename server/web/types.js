// Reads the entries of a solution.

import { h } from "./dom.js";
import { count, real } from "./format.js";

/** The solver's figure for what loses nothing is 200. */
export const isExact = (db) => db >= 200;

/** Under these, the noise is over a tenth and over a thirtieth of the signal. */
const POOR_DB = 20;
const FAIR_DB = 30;

const gradeOf = (db) => (db < POOR_DB ? "bad" : db < FAIR_DB ? "fair" : "good");
export const decibels = (db) => (isExact(db) ? "exact" : `${db.toFixed(1).replace("-", "−")} dB`);

/** The size of the noise over that of the signal. */
export const noiseOf = (db) => (isExact(db) ? 0 : 10 ** (-db / 20));

/** Only integer kernels have costs: those of a server's formats and of packed weights have none. */
export const timeOf = (predicted) =>
  predicted?.integer_share > 0 && !predicted.bits_per_weight ? predicted.time : null;

/** What scale `i` of a type can hold. */
export function heldBy({ bounds, scales, zero_points }, i) {
  return bounds.map((code) => (code - zero_points[i]) * scales[i]);
}

export function hull(ranges) {
  const widen = (all, one) => (one ? [Math.min(all[0], one[0]), Math.max(all[1], one[1])] : all);
  return ranges.reduce(widen, [Infinity, -Infinity]);
}

/** The hull of what a type's scales can hold, or null in float. */
export function typeRange(entry) {
  return entry?.type ? hull(entry.scales.map((_, i) => heldBy(entry, i))) : null;
}

export function scalesOf(entry, inWords) {
  const { scheme, format, scales, zero_points, n_scales = scales.length } = entry;
  if (format && !inWords) return format;
  if (scheme === "dynamic") return "its scales are found for each token";
  if (n_scales === 0) return inWords ? "its scales are found when the model is written" : "open";
  if (n_scales > 1) return `${count(n_scales)} scales`;
  const [scale, zero] = [real(scales[0]), real(zero_points[0], 10)];
  return inWords ? `scale ${scale}, zero point ${zero}` : `${scale} : ${zero}`;
}

export function shareMeter(text, share, kind) {
  const width = `${Math.min(Math.max(share, 0.03), 1) * 100}%`;
  const bar = h("span.track", h("span", { style: { width } }));
  return h(`span.meter.${kind}`, h("span", text), bar);
}

/** Of a tensor's own ratio. */
export const meter = (db) => shareMeter(decibels(db), db / 60, gradeOf(db));
