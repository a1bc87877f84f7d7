// A run's saved solutions: their list, and one of them as it was saved.

import { call } from "./api.js";
import { h, heading, nameOf, shortList, spaced } from "./dom.js";
import { savedDownload } from "./download.js";
import { ago, steps } from "./format.js";
import { chosenOf, compareLink, offered } from "./options.js";
import { urlOf } from "./route.js";
import { rowsOf } from "./rows.js";
import { solutionCards } from "./solution.js";

const labelsOf = async (run, signal) => (await call("solutions", { run }, signal)).solutions;

function described(label) {
  const data = label.steps ? steps(label.steps) : "all data";
  return `${label.target}, ${label.method}, ${data}; saved ${ago(label.saved)}`;
}

/** The latest first. What keeps them from being listed, the solve reports too. */
export async function savedIn({ run }, signal) {
  const labels = await labelsOf(run, signal).catch(() => []);
  return labels.sort((a, b) => b.saved - a.saved || a.name.localeCompare(b.name));
}

export function savedList({ run }, labels) {
  const item = (label) => [
    h("a.name", { href: urlOf({ run, saved: label.name }) }, spaced(label.name)),
    h("span.muted", ` ${described(label)}`),
  ];
  const list = shortList("ul.chips.saved", labels, item, 3);
  return labels.length > 0 && h("div.tools", h("span.muted", "Saved solutions"), list);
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
  const { rows } = rowsOf(solution, { tensors: Object.fromEntries(counts) });
  const current = chosenOf(offered.attempts, {});
  const attempt = label?.options?.attempt;
  const isSuperseded = attempt ? attempt !== current?.attempt : label?.saved < current?.started;
  const loaded = {
    solution,
    rows,
    isSuperseded,
    latestStep: isSuperseded ? undefined : current?.steps?.[1],
  };
  // A target that was sent as a table has no name that a URL could give.
  const { target, method, percentile, goal_db, bits_per_weight: bits } = label?.options ?? {};
  const options = { target: typeof target === "string" && target, method, percentile, bits };
  const links = { ...route, ...options, goal: goal_db?.toString() };
  const subtitle = [
    label && `${described(label)}. `,
    "Each tensor links to its present solve. ",
    compareLink(links, { ...links, saved: "" }),
  ];
  return [
    h("div.title", h("div", heading(nameOf(name)), h("p.muted", subtitle))),
    solutionCards(links, loaded, { actions: savedDownload(route) }, signal),
  ];
}
