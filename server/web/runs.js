// The list of runs, kept live.

import { call, pollRuns } from "./api.js";
import { card, h, heading, put, spaced } from "./dom.js";
import { ago, count, plural, roughCount } from "./format.js";
import { redraw, urlOf } from "./route.js";
import { matcher, searchField } from "./search.js";

const COLUMNS = ["Writers", "Latest step", "Tensors", "NaN", "Infinity", "Updated"];

// Thousands of rows would make each keystroke in the search slow.
const MOST_SHOWN = 200;

const FIRST_STEPS = {
  "From PyTorch": `import calibrant.torch

calibrant.torch.watch(model, example_inputs, run="my-run")
# then train or evaluate as usual`,
  "From a shell": `# any float array from numpy.save
calibrant observe my-run fc1.out values.npy`,
};

function welcome() {
  return [
    h("p.lead", "There are no runs yet. Send some tensors, and their run will appear here."),
    h(
      "div.pair",
      Object.entries(FIRST_STEPS).map(([title, code]) =>
        card(title, null, h("pre", { tabindex: 0 }, new Text(code))),
      ),
    ),
    h(
      "p.muted",
      "Clients look for the daemon at 127.0.0.1:7341. If its --listen is another address, set ",
      h("code", "CALIBRANT_ADDR"),
      " to that.",
    ),
  ];
}

function cellsOf(run) {
  if (run.damaged) return [h("span.tag.bad", "damaged"), "", "", "", "", ""];
  const fault = (n, grade) => (n ? h(`span.tag.${grade}`, roughCount(n)) : h("span.muted", "0"));
  const missing = run.ranks - run.ranks_seen;
  return [
    [
      missing > 0 && h("span.tag.fair", `${plural(missing, "rank")} missing`),
      run.writers ? h("span.live", count(run.writers)) : h("span.muted", "none"),
    ],
    run.steps ? count(run.steps[1]) : h("span.muted", "none"),
    count(run.tensors),
    fault(run.nan, "bad"),
    fault(run.inf, "fair"),
    h("span.muted", ago(run.updated)),
  ];
}

function wordsOf({ name, owner, guests, target, writers, nan, inf, damaged }) {
  const states = Object.entries({ live: writers, nan, inf, damaged }).filter(([, holds]) => holds);
  const words = [name, owner, ...guests, target?.name ?? target, ...states.map(([word]) => word)];
  return words.join(" ").toLowerCase();
}

/** Gives a row its cells once it is shown, and keeps them up to date. */
function fill(row) {
  const { run } = row;
  if (!row.shown) {
    const link = h("a.name", { href: urlOf({ run: run.name }) }, spaced(run.name));
    const cells = COLUMNS.map((label) => h("td.number", { "data-label": label }));
    put(row, h("th", { scope: "row" }, link), h("td.owner", { "data-label": "Owner" }), cells);
  }
  const state = JSON.stringify([run, ago(run.updated)]);
  if (row.shown === state) return;
  row.shown = state;
  const owner = run.owner ?? h("span.muted", "none");
  for (const [i, cell] of [owner, ...cellsOf(run)].entries()) put(row.cells[i + 1], cell);
}

export async function runsView(route, signal) {
  const titles = COLUMNS.map((label) => h("th.number", { scope: "col" }, label));
  const body = h("tbody");
  const head = h(
    "thead",
    h("tr", h("th", { scope: "col" }, "Run"), h("th.owner", { scope: "col" }, "Owner"), titles),
  );
  const first = () => body.querySelector("tr:not([hidden]) a")?.focus();
  const search = searchField(route, "Search names, owners and targets", filter, first);
  const tally = h("span.muted", { role: "status" });
  const nothing = h("p.nothing.muted", "No run matches.");
  const tools = h("header", h("div.tools", search, tally));
  const table = h("div.card.flush", tools, h("table.runs", head, body), nothing);
  const empty = h("div.stack", welcome());
  const status = h("p.muted", { role: "status" });
  const rows = new Map();

  function filter() {
    const matches = matcher(search.value);
    let n = 0;
    for (let row = body.firstChild; row; row = row.nextSibling) {
      const isShown = matches(row.words) && ++n <= MOST_SHOWN;
      if (row.hidden === isShown) row.hidden = !isShown;
      if (isShown) fill(row);
    }
    nothing.hidden = n > 0;
    const found = [
      n < rows.size && `${count(n)} of ${count(rows.size)}`,
      n > MOST_SHOWN && `the latest ${MOST_SHOWN} are shown`,
    ];
    const text = found.filter(Boolean).join("; ");
    if (tally.textContent !== text) put(tally, text);
  }

  // Rows keep their place and their link, so that nothing moves under the pointer or the focus.
  const update = (runs) => {
    const names = new Set(runs.map((run) => run.name));
    for (const [name, row] of rows) if (!names.has(name) && rows.delete(name)) row.remove();
    for (const run of runs.sort((a, b) => a.updated - b.updated)) {
      if (!rows.has(run.name)) body.prepend(rows.set(run.name, h("tr")).get(run.name));
      Object.assign(rows.get(run.name), { run, words: wordsOf(run) });
    }
    filter();
    table.classList.toggle("unowned", !runs.some((run) => run.owner));
    table.hidden = runs.length === 0;
    empty.hidden = runs.length > 0;
    const live = runs.filter((run) => run.writers).length;
    const summary = runs.length
      ? `${plural(runs.length, "run")}, ${count(live)} being written`
      : "";
    if (status.textContent !== summary) put(status, summary);
  };
  update((await call("runs", {}, signal)).runs);
  pollRuns(signal, update, (error) => {
    if (error.code === "unauthenticated") redraw();
    else put(status, h("span.tag.bad", `Not up to date: ${error.message}`));
  });
  return [h("div.title", h("div", heading("Runs"), status)), table, empty];
}
