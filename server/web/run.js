// A run, solved with the options that the URL gives.

import { call, pollRuns } from "./api.js";
import { h, put } from "./dom.js";
import { downloads } from "./download.js";
import { failure } from "./failure.js";
import { plural, steps } from "./format.js";
import { chosenOf, offered, titleBar } from "./options.js";
import { dataParams, redraw, solveParams } from "./route.js";
import { rowsOf } from "./rows.js";
import { savedCard } from "./saved.js";
import { solutionCards } from "./solution.js";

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
  const reading = call("stats", { ...dataParams(route), to_solve: true }, signal);
  await Promise.allSettled([solving, reading]);
  const [solution, stats] = [await solving, await reading];
  const run = runs.find(({ name }) => name === route.run);
  const chosen = chosenOf(offered.attempts, route);
  kept = {
    key,
    run,
    chosen,
    solution,
    rows: rowsOf(solution, stats),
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
    const same = now?.batches === solved?.batches && now?.updated === solved?.updated;
    if (!same && !button.isConnected) put(note, " The run has changed since. ", button);
  };
  pollRuns(signal, check, () => {});
  return note;
}

export async function runView(route, signal) {
  const saved = savedCard(route, signal);
  let loaded;
  try {
    loaded = await load(route, signal);
  } catch (error) {
    if (error.code === "unauthenticated") throw error;
    return [titleBar(route), failure(route, error), await saved];
  }
  const { run, chosen, solution, hasGraph } = loaded;
  const widened = Object.keys(solution.widened).length;
  const subtitle = [
    solution.steps ? `Solved from ${steps(solution.steps)}` : "Solved from all its data",
    widened > 0 && `, and earlier ones for ${plural(widened, "tensor")}`,
    hasGraph ? "." : ", each tensor alone: the run has no graph.",
    chosen?.current ? news(run, signal) : " A later attempt has taken this one's place.",
  ];
  const extras = { actions: downloads(route), between: await saved };
  return [titleBar(route, subtitle, solution.steps), solutionCards(route, loaded, extras, signal)];
}
