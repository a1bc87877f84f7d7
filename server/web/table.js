// The table of a run's tensors, with its search and its order.

import { h, put } from "./dom.js";
import { count, nonFinite, plural, real } from "./format.js";
import { amend, tensorLink } from "./route.js";
import { matching, sorted } from "./rows.js";
import { meter, scalesOf } from "./types.js";
import { MOST_ROWS, viewport } from "./viewport.js";

// Each is a class, a title, and the order that a click on the title gives.
const COLUMNS = [
  ["tensor", "Tensor", "name"],
  ["kind", "Op", "model"],
  ["type", "Type"],
  ["scheme", "Scheme"],
  ["min.number", "Min"],
  ["max.number", "Max", "range"],
  ["snr", "Predicted SNR", "snr"],
];

function rowElement(route, { name, entry, kind, where, summary, range }) {
  const link = tensorLink(route, name);
  link.title = name;
  const flaws = nonFinite(summary);
  const cells = [
    h(
      "div",
      link,
      flaws && h(`span.tag.${summary.nan ? "bad" : "fair"}`, flaws),
      entry.rewritten && h("span.tag", "rewritten"),
      where && h("span.where", where),
    ),
    h("span", { title: entry.op }, kind),
    entry.storage
      ? [h("span.storage", entry.storage), h("span.scales", scalesOf(entry))]
      : h("span.muted", { title: entry.reason }, "not quantized"),
    entry.scheme,
    range && real(range[0]),
    range && real(range[1]),
    entry.storage && meter(entry.snr_db),
  ];
  return h(
    "tr",
    COLUMNS.map(([column], i) => h(`td.${column}`, cells[i])),
  );
}

export function tensorTable(route, rows, actions, signal) {
  const list = viewport((row) => rowElement(route, row), signal);
  const tally = h("span.muted", { role: "status" });
  const nothing = h("p.nothing.muted", "No tensor matches.");
  const search = h("input", {
    id: "search",
    type: "search",
    placeholder: "Search names, layers, ops and types",
    "aria-label": "Search the tensors",
    "aria-keyshortcuts": "/",
    autocomplete: "off",
    spellcheck: "false",
    value: route.q,
    oninput: () => {
      filter();
      amend({ q: search.value });
    },
    onkeydown: (event) => {
      if (event.key !== "ArrowDown" && event.key !== "Enter") return;
      event.preventDefault();
      list.focus(0);
    },
  });
  let order = route.sort ?? "snr";
  let ordered = [];

  const titles = COLUMNS.map(([column, title, key]) => {
    const onclick = () => {
      order = order === key ? `-${key}` : key;
      sort();
      amend({ sort: order === "snr" ? "" : order });
    };
    return h(
      `th.${column}`,
      { scope: "col" },
      key ? h("button", { type: "button", onclick }, title) : title,
    );
  });
  const table = h("table.tensors", h("thead", h("tr", titles)), list.body);

  function filter() {
    const found = matching(ordered, search.value);
    list.show(found);
    table.ariaRowCount = found.length + 1;
    nothing.hidden = found.length > 0;
    const n = Math.min(found.length, MOST_ROWS);
    put(tally, n < rows.length && `${count(n)} of `, plural(rows.length, "row"));
  }

  function sort() {
    for (const [i, [, , key]] of COLUMNS.entries()) {
      const rising = order.startsWith("-") === (key === "range");
      const sorts = order.replace(/^-/, "") === key;
      titles[i].ariaSort = !sorts ? null : rising ? "ascending" : "descending";
    }
    ordered = sorted(rows, order);
    filter();
  }

  sort();
  return h(
    "section.card.flush",
    h("header", h("div.tools", search, tally), actions),
    table,
    nothing,
  );
}
