// Why a tensor has its type, and the tensors around it.

import { card, h, nameOf, shortList } from "./dom.js";
import { tensorLink } from "./route.js";

/** Sets MLIR's types apart from the words around them. */
function withTypes(text) {
  return text.split(/(!quant\.\w+<.*>)/).map((part, i) => (i % 2 ? h("code", part) : part));
}

/** Makes a link of each quoted name. A name may hold quotes itself, so the longest one wins. */
function linked(sentence, names, route) {
  const parts = [];
  let done = 0;
  for (
    let open = sentence.indexOf('"');
    open >= 0;
    open = sentence.indexOf('"', Math.max(open + 1, done))
  ) {
    let close = sentence.lastIndexOf('"');
    while (close > open && !names.has(sentence.slice(open + 1, close))) {
      close = sentence.lastIndexOf('"', close - 1);
    }
    if (close <= open) continue;
    const name = sentence.slice(open + 1, close);
    parts.push(
      sentence.slice(done, open),
      name === route.tensor ? nameOf(name) : tensorLink(route, name),
    );
    done = close + 1;
  }
  return [parts, withTypes(sentence.slice(done))];
}

export function explanationCard(route, { explanation, tied }, { producer, readers }) {
  const near = [producer, ...readers].flatMap((op) => [op?.inputs ?? [], op?.outputs ?? []].flat());
  const names = new Set([route.tensor, ...tied, ...near].filter(Boolean));
  const sentences = explanation.map((sentence) => h("li", linked(sentence, names, route)));
  return card("Why this type", null, h("ol.explanation", sentences));
}

export function connectionsCard(route, tied, { producer, readers }) {
  if (!tied.length && !producer && !readers.length) return null;
  const links = (names) =>
    shortList("ul.chips", names.filter(Boolean), (name) => tensorLink(route, name));
  const reader = (op) => [h("span.muted", op.op), " ", tensorLink(route, op.outputs[0])];
  return card(
    "Connections",
    null,
    h(
      "dl.connections",
      tied.length > 0 && h("div.tied", h("dt", "Shares its type with"), h("dd", links(tied))),
      producer &&
        h("div", h("dt", `Result of ${producer.op} on`), h("dd", links(producer.inputs ?? []))),
      readers.length > 0 &&
        h("div", h("dt", "Read by"), h("dd", shortList("ul.chips", readers, reader))),
    ),
  );
}
