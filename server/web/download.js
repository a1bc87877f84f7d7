// Saves the solution in each of its formats.

import { call, request } from "./api.js";
import { h, put } from "./dom.js";
import { offered } from "./options.js";
import { solveParams } from "./route.js";

// These two are text; every other format is JSON.
const TEXTS = ["mlir", "dot"];

/** The API's name of a format, a label and the file's ending. */
function describe(format) {
  if (format === "json" || TEXTS.includes(format)) return [format, format.toUpperCase(), format];
  return [format, format[0].toUpperCase() + format.slice(1), `${format}.json`];
}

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
  return h(
    "div.tools",
    h("span.muted", "Download"),
    h("div.toggle", formats.map(describe).map(button)),
    problem,
  );
}

export function downloads(route) {
  const formats = offered.formats.filter((format) => format !== "predicted");
  return buttons(formats, route.run, route.target ?? offered.target, (format, ending) =>
    (ending.endsWith("json") ? unparsed : call)("solve", { ...solveParams(route), format }),
  );
}

export function savedDownload({ run, saved }) {
  return buttons(["json"], run, saved, () => unparsed("solution", { run, name: saved }));
}
