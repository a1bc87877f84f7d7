// Saves the solution in each of its formats.

import { call, request } from "./api.js";
import { h, put } from "./dom.js";
import { solveParams } from "./route.js";

// Each is the API's name, a label and the file's ending.
const FORMATS = [
  ["json", "JSON", "json"],
  ["mlir", "MLIR", "mlir"],
  ["dot", "DOT", "dot"],
  ["slices", "Slices", "slices.json"],
];

async function save(route, format, ending) {
  const params = { ...solveParams(route), format };
  // JSON goes unparsed, so that each scale keeps the digits that the daemon wrote.
  const content = ending.endsWith("json")
    ? await (await request("solve", params)).blob()
    : await call("solve", params);
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  const stem = `${route.run.slice(0, 60)}.${route.target ?? "int8"}`;
  h("a", { href, download: `${stem.replace(/[^\p{L}\p{N}.-]+/gu, "_")}.${ending}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

export function downloads(route) {
  const problem = h("span.bad", { role: "alert" });
  const button = ([format, label, ending]) => {
    const onclick = () =>
      save(route, format, ending).then(
        () => put(problem),
        (error) => put(problem, error.message),
      );
    return h("button", { type: "button", "aria-label": `Download ${label}`, onclick }, label);
  };
  return h("div.tools", h("span.muted", "Download"), h("div.toggle", FORMATS.map(button)), problem);
}
