// The heading of a run or a tensor, with the options of the solve.

import { call } from "./api.js";
import { h, heading, nameOf } from "./dom.js";
import { ago, steps } from "./format.js";
import { currentRoute, diffUrl, go, urlOf } from "./route.js";

/** The daemon's `targets`, `methods` and `formats`, the run's `attempts`, and the default `target`. */
export const offered = {};

/** The entry of the attempt that a route names, or of the current one. */
export const chosenOf = (attempts, { attempt }) =>
  attempts.find((each) => (attempt ? each.attempt === attempt : each.current));

export async function loadOffered(route, signal) {
  if (!offered.targets) Object.assign(offered, await call("ping", {}, signal));
  // A comparison has two runs, and lets either be chosen anew if it is gone.
  if (route.vs_run) return;
  offered.attempts = (await call("attempts", { run: route.run }, signal)).attempts;
  const named = chosenOf(offered.attempts, route)?.target;
  // A table goes by its name.
  offered.target = named?.constructor === Object ? (named.name ?? "custom") : named;
  offered.target ??= offered.targets[0];
}

function select(id, choices, chosen) {
  const all = new Set([...choices, chosen]);
  const option = (choice) => h("option", { selected: choice === chosen }, choice);
  return h("select", { id, name: id }, [...all].map(option));
}

/** The current attempt has no value, so that the URL goes on to name whichever is. */
function attemptField(route) {
  const chosen = chosenOf(offered.attempts, route);
  const option = (each) => {
    const facts = [each.current && "current", each.steps && steps(each.steps), ago(each.updated)];
    const value = each.current ? "" : each.attempt;
    const label = `${each.attempt.slice(0, 24)}: ${facts.filter(Boolean).join(", ")}`;
    return h("option", { value, selected: each === chosen }, label);
  };
  const menu = h("select", { id: "attempt", name: "attempt" }, offered.attempts.map(option));
  return (offered.attempts.length > 1 || !chosen) && h("label.field", "Attempt", menu);
}

/** What trades noise for cost under the route's target: "goal", "bits" or nothing. */
export function controlOf(route, predicted) {
  if (route.bits || offered.mixing_targets.includes(route.target || offered.target)) return "bits";
  return (route.goal || (predicted && !predicted.bits_per_weight)) && "goal";
}

/** What the solve took stands in the empty fields. */
function optionsForm(route, { steps: used, predicted }) {
  const control = controlOf(route, predicted);
  const number = (id, placeholder, limits) =>
    h("input", { id, name: id, type: "number", value: route[id], placeholder, ...limits });
  const submit = h("button.primary", { hidden: true }, "Apply");
  const apply = (event) => {
    event.preventDefault();
    const chosen = Object.fromEntries(new FormData(form));
    if (chosen.method !== "percentile") chosen.percentile = "";
    if (chosen.target === offered.target) chosen.target = "";
    // Another attempt has other steps.
    if (event.target.id === "attempt") Object.assign(chosen, { from: "", to: "" });
    // Another target may take neither.
    if (event.target.id === "target") Object.assign(chosen, { goal: "", bits: "" });
    if (chosen.method === offered.methods[0]) chosen.method = "";
    if (form.reportValidity()) go(urlOf({ ...currentRoute(), ...chosen }));
  };
  const form = h(
    "form.options",
    {
      onsubmit: apply,
      // A choice applies at once. Numbers wait, since two may be typed one after the other.
      onchange: (event) => event.target.matches("select") && apply(event),
      oninput: (event) => event.target.matches("input") && submit.removeAttribute("hidden"),
    },
    attemptField(route),
    h(
      "label.field",
      "Target",
      select("target", [offered.target, ...offered.targets], route.target || offered.target),
    ),
    h(
      "label.field",
      "Method",
      select("method", offered.methods, route.method || offered.methods[0]),
    ),
    route.method === "percentile" &&
      h("label.field", "Percentile", number("percentile", 99.99, { max: 100, step: "any" })),
    control === "goal" &&
      h(
        "label.field",
        "Goal, dB",
        number("goal", predicted?.goal_db ?? "none", { max: 150, step: "any" }),
      ),
    control === "bits" &&
      h(
        "label.field",
        "Bits per weight",
        number("bits", predicted?.bits_per_weight, { max: 32, step: "any" }),
      ),
    h("label.field", "From step", number("from", used?.[0] ?? "auto", { min: 0 })),
    h("label.field", "To step", number("to", used?.[1] ?? "latest", { min: 0 })),
    submit,
  );
  return form;
}

export const compareLink = (before, after) =>
  h("a.compare", { href: diffUrl(before, after) }, "Compare…");

export function titleBar(route, subtitle, solved = {}) {
  const name = heading(nameOf(route.tensor ?? route.run));
  return h("div.title", h("div", name, h("p.muted", subtitle)), optionsForm(route, solved));
}
