// A view's whole state is its URL's query. Names could not go in the path: one may be "..".

import { ApiError } from "./api.js";
import { h, spaced } from "./dom.js";

const SOLVE_KEYS = [
  "run",
  "attempt",
  "target",
  "method",
  "percentile",
  "goal",
  "bits",
  "from",
  "to",
];

export const currentRoute = () => Object.fromEntries(new URLSearchParams(location.search));

export function urlOf(route) {
  const query = `${new URLSearchParams(Object.entries(route).filter(([, value]) => value))}`;
  return query ? `?${query}` : "./";
}

/** The part of a route that decides the solution. */
export const runRoute = (route) => Object.fromEntries(SOLVE_KEYS.map((key) => [key, route[key]]));

// In a comparison, the second solution has the keys of the first, after "vs_".
const SIDE_KEYS = [...SOLVE_KEYS, "saved"];

const sideOf = (route, from, to) =>
  Object.fromEntries(SIDE_KEYS.map((key) => [to + key, route[from + key]]));

export const sidesOf = (route) => [sideOf(route, "", ""), sideOf(route, "vs_", "")];
export const diffUrl = (before, after) =>
  urlOf({ ...sideOf(before, "", ""), ...sideOf(after, "", "vs_") });

export function tensorLink(route, tensor) {
  return h("a.name", { href: urlOf({ ...runRoute(route), tensor }) }, spaced(tensor));
}

/** Shows the view of the present URL again. With `fresh`, it asks for everything anew. */
export function redraw(detail = {}) {
  dispatchEvent(new CustomEvent("redraw", { detail }));
}

export function go(url) {
  history.replaceState({ scroll: scrollY, link: document.activeElement.href }, "");
  history.pushState(null, "", url);
  redraw();
}

/** Notes a change in the URL that the view has made itself. */
export function amend(changes) {
  history.replaceState(history.state, "", urlOf({ ...currentRoute(), ...changes }));
}

function numberIn(route, key) {
  if (!route[key]) return null;
  if (Number.isFinite(Number(route[key]))) return Number(route[key]);
  throw new ApiError({ code: "invalid", message: `${key} is "${route[key]}"; use a number` });
}

function stepsOf(route) {
  return route.from || route.to ? [numberIn(route, "from"), numberIn(route, "to")] : null;
}

/** The statistics that a route chooses. */
export const dataParams = (route) => ({
  run: route.run,
  attempt: route.attempt,
  steps: stepsOf(route),
});

export function solveParams(route) {
  const { target, method } = route;
  const [percentile, goal_db, bits_per_weight] = ["percentile", "goal", "bits"].map((key) =>
    numberIn(route, key),
  );
  return { ...dataParams(route), target, method, percentile, goal_db, bits_per_weight };
}
