// A run, solved with the options that the URL gives.

import { call, pollRuns } from "./api.js";
import { curveCard, forgetCurve } from "./curve.js";
import { h, put } from "./dom.js";
import { downloads } from "./download.js";
import { failure } from "./failure.js";
import { plural, steps } from "./format.js";
import { chosenOf, compareLink, controlOf, offered, titleBar } from "./options.js";
import { dataParams, redraw, solveParams } from "./route.js";
import { rowsOf } from "./rows.js";
import { savedIn, savedList } from "./saved.js";
import { solutionCards } from "./solution.js";

// Kept so that the way back from a tensor is instant, and leads to the same table.
let kept = null;

export function forgetSolution() {
  kept = null;
  forgetCurve();
}

const isSame = (a, b) => a?.batches === b?.batches && a?.updated === b?.updated;

async function load(route, signal) {
  const params = solveParams(route);
  const key = JSON.stringify(params);
  if (kept?.key === key) return kept;
  // First, so that data which comes during the solve counts as new.
  const { runs } = await call("runs", {}, signal);
  const began = performance.now();
  const solving = call("solve", { ...params, format: "brief" }, signal);
  const reading = call("stats", { ...dataParams(route), to_solve: true }, signal);
  await Promise.allSettled([solving, reading]);
  const [solution, stats] = [await solving, await reading];
  const run = runs.find(({ name }) => name === route.run);
  const chosen = chosenOf(offered.attempts, route);
  if (!isSame(run, kept?.run)) forgetCurve();
  kept = {
    key,
    run,
    chosen,
    solution,
    ...rowsOf(solution, stats),
    tookMs: performance.now() - began,
    latestStep: route.to ? chosen?.steps?.[1] : undefined,
    isSuperseded: !chosen?.current,
    hasGraph: Boolean(stats.graph),
  };
  return kept;
}

/** Offers to solve again once the run has changed. A table that moved by itself could not be read. */
function news(solved, signal) {
  const note = h("span", { role: "status" });
  const onclick = () => redraw({ fresh: true });
  const button = h("button.link", { type: "button", onclick }, "Solve again");
  const check = (runs) => {
    const now = runs.find(({ name }) => name === solved?.name);
    if (!isSame(now, solved) && !button.isConnected)
      put(note, " The run has changed since. ", button);
  };
  pollRuns(signal, check, () => {});
  return note;
}

/** The latest saved solution, or the attempt before the chosen one, or else the run itself. */
function earlier(route, [label]) {
  if (label) return { run: route.run, saved: label.name };
  const at = offered.attempts.indexOf(chosenOf(offered.attempts, route));
  const attempt = offered.attempts[at + 1]?.attempt;
  return attempt ? { ...route, attempt, from: "", to: "" } : route;
}

export async function runView(route, signal) {
  const labels = savedIn(route, signal);
  let loaded;
  try {
    loaded = await load(route, signal);
  } catch (error) {
    if (error.code === "unauthenticated") throw error;
    return [titleBar(route), failure(route, error), savedList(route, await labels)];
  }
  const { run, chosen, solution, hasGraph } = loaded;
  const widened = Object.keys(solution.widened).length;
  const subtitle = [
    solution.steps ? `Solved from ${steps(solution.steps)}` : "Solved from all its data",
    widened > 0 && `, and earlier ones for ${plural(widened, "tensor")}`,
    hasGraph ? "." : ", each tensor alone: the run has no graph.",
    chosen?.current && news(run, signal),
    " ",
    compareLink(earlier(route, await labels), route),
  ];
  const curve = curveCard(route, loaded, controlOf(route, solution.predicted), signal);
  const extras = { curve, saved: savedList(route, await labels), actions: downloads(route) };
  return [titleBar(route, subtitle, solution), solutionCards(route, loaded, extras, signal)];
}
