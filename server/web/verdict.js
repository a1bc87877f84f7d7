// Whether a solution meets its goal, and what makes that doubtful.

import { h } from "./dom.js";
import { count, percent, plural, real } from "./format.js";
import { decibels, noiseOf } from "./types.js";

const tensorsIn = (rows) => new Set(rows.map((row) => row.name)).size;

function staleness({ rows, weightsStep }) {
  const stale = rows.filter((row) => row.stale);
  if (!stale.length) return null;
  const oldest = stale.reduce((step, row) => Math.min(step, row.summary.steps[0]), Infinity);
  return [
    "The statistics are older than the weights.",
    `The weights are of step ${count(weightsStep)}, and the values of ` +
      `${plural(tensorsIn(stale), "tensor")} go back to step ${count(oldest)}. ` +
      "Have the job flush or save a checkpoint, then solve again.",
  ];
}

/** A saved solution does not say when its weights were taken. */
function reach({ solution: { widened }, weightsStep }) {
  const n = weightsStep === undefined ? Object.keys(widened).length : 0;
  const more = `The last steps held too little of ${plural(n, "tensor")}, so earlier ones were used.`;
  return n > 0 && ["The statistics may be older than the weights.", more];
}

/** Of a solution that was saved, or solved from chosen steps. */
function progress({ solution, latestStep }) {
  const last = solution.steps?.[1];
  return (
    last < latestStep && [
      "The run has gone on.",
      `This fits the weights of step ${count(last)}, and the run is at step ${count(latestStep)}.`,
    ]
  );
}

function flaws({ rows, chosen }) {
  const n = tensorsIn(rows.filter((row) => row.summary?.nan));
  if (n) return [`${plural(n, "tensor")} held NaN.`, "The ranges leave those values out."];
  return chosen?.nan > 0 && ["Other steps of the run held NaN.", "The solve did not use them."];
}

function doubtsOf(loaded) {
  return [
    staleness(loaded),
    reach(loaded),
    progress(loaded),
    loaded.isSuperseded && ["A later attempt has taken this one's place.", ""],
    flaws(loaded),
    loaded.solution.predicted?.gains === "estimated" && [
      "No gains were measured,",
      "so the prediction can be 10 dB off. A watcher with example inputs measures them.",
    ],
  ].filter(Boolean);
}

/** Gives a grade, a title and a sentence. */
function judge({ solution, rows }) {
  if (!solution.predicted) {
    const why = "It takes a graph with ops. A tensor's own noise says little about the outputs.";
    return ["none", "The outputs' noise is not predicted", why];
  }
  const { snr_db: db, goal_db: goal } = solution.predicted;
  if (!rows.some((row) => row.entry.storage)) {
    return ["bad", "Nothing is quantized", "The reasons for the ops in float are below."];
  }
  const noise = `The outputs' noise is predicted at ${percent(noiseOf(db))} of their signal.`;
  const check = `${noise} Measure the written model before you ship it.`;
  if (goal === null) return ["none", "No goal is set", check];
  if (db < goal) {
    return ["bad", `Misses the goal of ${real(goal)} dB by ${decibels(goal - db)}`, noise];
  }
  return ["good", `Meets the goal of ${real(goal)} dB`, check];
}

export function verdictCard(loaded) {
  const [grade, title, sentence] = judge(loaded);
  const doubts = doubtsOf(loaded);
  const isDoubted = grade === "good" && doubts.length > 0;
  const item = ([fact, more]) => h("li", h("strong", fact), ` ${more}`);
  return h(
    `section.card.verdict.is-${isDoubted ? "fair" : grade}`,
    h("header", h("h2", title, isDoubted && ", with doubts"), h("p.muted", sentence)),
    doubts.length > 0 && h("ul.doubts", doubts.map(item)),
  );
}
