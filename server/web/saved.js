// A run's saved solutions: their list, and one of them as it was saved.

import { call } from "./api.js";
import { card, h, heading, nameOf, shortList, spaced } from "./dom.js";
import { savedDownload } from "./download.js";
import { ago, steps } from "./format.js";
import { urlOf } from "./route.js";
import { rowsOf } from "./rows.js";
import { solutionCards } from "./solution.js";

const labelsOf = async (run, signal) => (await call("solutions", { run }, signal)).solutions;

function described(label) {
  const data = label.steps ? steps(label.steps) : "all data";
  return `${label.target}, ${label.method}, ${data}; saved ${ago(label.saved)}`;
}

/** Gives nothing if there are none. What keeps them from being listed, the solve reports too. */
export async function savedCard({ run }, signal) {
  const labels = await labelsOf(run, signal).catch(() => []);
  labels.sort((a, b) => b.saved - a.saved || a.name.localeCompare(b.name));
  const item = (label) => [
    h("a.name", { href: urlOf({ run, saved: label.name }) }, spaced(label.name)),
    h("span.muted", ` ${described(label)}`),
  ];
  return (
    labels.length > 0 && card("Saved solutions", null, shortList("ul.chips.saved", labels, item, 6))
  );
}

export async function savedView(route, signal) {
  const { run, saved: name } = route;
  const [solution, labels] = await Promise.all([
    call("solution", { run, name }, signal),
    labelsOf(run, signal),
  ]);
  const label = labels.find((each) => each.name === name);
  // The run's graph and statistics may have changed since, so the rows tell only what was saved.
  const counts = Object.entries(solution.tensors).map(([tensor, entry]) => [
    tensor,
    { nan: 0, pos_inf: 0, neg_inf: 0, ...entry },
  ]);
  const rows = rowsOf(solution, { tensors: Object.fromEntries(counts) });
  // A target that was sent as a table has no name that a URL could give.
  const { target, method, percentile } = label?.options ?? {};
  const links = { ...route, target: typeof target === "string" && target, method, percentile };
  const subtitle = [label && `${described(label)}. `, "Each tensor links to its present solve."];
  return [
    h("div.title", h("div", heading(nameOf(name)), h("p.muted", subtitle))),
    solutionCards(links, { solution, rows }, { actions: savedDownload(route) }, signal),
  ];
}
