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

function offer(content, stem, ending) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: `${stem.replace(/[^\p{L}\p{N}.-]+/gu, "_")}.${ending}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// JSON goes unparsed, so that each scale keeps the digits that the daemon wrote.
const unparsed = async (method, params) => (await request(method, params)).blob();

/** `contentOf` gives the file of a format. */
function buttons(formats, run, variant, contentOf) {
  const problem = h("span.bad", { role: "alert" });
  const stem = `${run.slice(0, 60)}.${variant.slice(0, 60)}`;
  const button = ([format, label, ending]) => {
    const onclick = async () => {
      try {
        offer(await contentOf(format, ending), stem, ending);
        put(problem);
      } catch (error) {
        put(problem, error.message);
      }
    };
    return h("button", { type: "button", "aria-label": `Download ${label}`, onclick }, label);
  };
  return h("div.tools", h("span.muted", "Download"), h("div.toggle", formats.map(button)), problem);
}

export function downloads(route) {
  return buttons(FORMATS, route.run, route.target ?? "int8", (format, ending) =>
    (ending.endsWith("json") ? unparsed : call)("solve", { ...solveParams(route), format }),
  );
}

export function savedDownload({ run, saved }) {
  return buttons([FORMATS[0]], run, saved, () => unparsed("solution", { run, name: saved }));
}
