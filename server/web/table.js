// A table of any number of tensors, with its search and its order.

import { h, put } from "./dom.js";
import { count, plural } from "./format.js";
import { amend } from "./route.js";
import { matcher, searchField } from "./search.js";
import { MOST_ROWS, viewport } from "./viewport.js";

/**
 * Each of `columns` is a class, a title, and the key in `orders` that a click on the title gives.
 * An order has `compare`, and `falls` if the greatest come first. `usual` is the default one.
 * Each row has the `words` by which it is found, and `cellsOf` gives its cells.
 */
export function table(route, rows, { columns, cellsOf, orders, usual, hint, actions }, signal) {
  const render = (row) =>
    h(
      "tr",
      cellsOf(row).map((cell, i) => h(`td.${columns[i][0]}`, cell)),
    );
  const list = viewport(render, signal);
  const tally = h("span.muted", { role: "status" });
  const nothing = h("p.nothing.muted", "No tensor matches.");
  const search = searchField(route, hint, filter, () => list.focus(0));
  // A minus before the key reverses the order.
  let order = Object.hasOwn(orders, route.sort?.replace(/^-/, "")) ? route.sort : usual;
  let ordered = [];

  const titles = columns.map(([column, title, key]) => {
    const onclick = () => {
      order = order === key ? `-${key}` : key;
      sort();
      amend({ sort: order === usual ? "" : order });
    };
    return h(
      `th.${column}`,
      { scope: "col" },
      key ? h("button", { type: "button", onclick }, title) : title,
    );
  });
  const element = h("table.tensors", h("thead", h("tr", titles)), list.body);

  function filter() {
    const matches = matcher(search.value);
    const found = ordered.filter((row) => matches(row.words));
    list.show(found);
    element.ariaRowCount = found.length + 1;
    nothing.hidden = found.length > 0;
    const n = Math.min(found.length, MOST_ROWS);
    put(tally, n < rows.length && `${count(n)} of `, plural(rows.length, "row"));
  }

  function sort() {
    const [reversed, key] = [order.startsWith("-"), order.replace(/^-/, "")];
    const direction = reversed === Boolean(orders[key].falls) ? "ascending" : "descending";
    for (const [i, column] of columns.entries()) {
      titles[i].ariaSort = column[2] === key ? direction : null;
    }
    ordered = rows.toSorted(orders[key].compare);
    if (reversed) ordered.reverse();
    filter();
  }

  sort();
  return h(
    "section.card.flush",
    h("header", h("div.tools", search, tally), actions),
    element,
    nothing,
  );
}
