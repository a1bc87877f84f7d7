// The heading of a run or a tensor, with the options of the solve.

import { h, heading, nameOf } from "./dom.js";
import { currentRoute, go, urlOf } from "./route.js";

const TARGETS = ["int8", "int16x8", "onnxruntime", "tensorrt", "fixed-point", "int4-weights"];
const METHODS = ["auto", "minmax", "mse", "percentile", "entropy"];

function select(id, choices, chosen) {
  const all = new Set([...choices, chosen || choices[0]]);
  const option = (choice) => h("option", { selected: choice === chosen }, choice);
  return h("select", { id, name: id }, [...all].map(option));
}

/** `used` are the steps that the solve took, which stand in the empty fields. */
function optionsForm(route, used) {
  const number = (id, placeholder, limits) =>
    h("input", { id, name: id, type: "number", value: route[id], placeholder, ...limits });
  const submit = h("button.primary", { hidden: true }, "Apply");
  const apply = (event) => {
    event.preventDefault();
    const chosen = Object.fromEntries(new FormData(form));
    if (chosen.method !== "percentile") chosen.percentile = "";
    if (chosen.target === TARGETS[0]) chosen.target = "";
    if (chosen.method === METHODS[0]) chosen.method = "";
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
    h("label.field", "Target", select("target", TARGETS, route.target)),
    h("label.field", "Method", select("method", METHODS, route.method)),
    route.method === "percentile" &&
      h("label.field", "Percentile", number("percentile", 99.99, { max: 100, step: "any" })),
    h("label.field", "From step", number("from", used?.[0] ?? "auto", { min: 0 })),
    h("label.field", "To step", number("to", used?.[1] ?? "latest", { min: 0 })),
    submit,
  );
  return form;
}

export function titleBar(route, subtitle, used) {
  const name = heading(nameOf(route.tensor ?? route.run));
  return h("div.title", h("div", name, h("p.muted", subtitle)), optionsForm(route, used));
}
