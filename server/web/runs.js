// The list of runs, kept live.

import { call, pollRuns } from "./api.js";
import { card, h, heading, put, spaced } from "./dom.js";
import { ago, count, plural, roughCount } from "./format.js";
import { redraw, urlOf } from "./route.js";
import { matcher, searchField } from "./search.js";

const COLUMNS = ["Writers", "Latest step", "Tensors", "NaN", "Infinity", "Updated"];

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

function newRow(name) {
  const link = h("a.name", { href: urlOf({ run: name }) }, spaced(name));
  const cells = COLUMNS.map((label) => h("td.number", { "data-label": label }));
  return h("tr", h("th", { scope: "row" }, link), h("td.owner", { "data-label": "Owner" }), cells);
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
    for (const row of rows.values()) {
      row.hidden = !matches(row.words);
      n += !row.hidden;
    }
    nothing.hidden = n > 0;
    const found = n < rows.size ? `${count(n)} of ${count(rows.size)}` : "";
    if (tally.textContent !== found) put(tally, found);
  }

  // Rows keep their place and their link, so that nothing moves under the pointer or the focus.
  const update = (runs) => {
    const names = new Set(runs.map((run) => run.name));
    for (const [name, row] of rows) if (!names.has(name) && rows.delete(name)) row.remove();
    for (const run of runs.sort((a, b) => a.updated - b.updated)) {
      if (!rows.has(run.name)) body.prepend(rows.set(run.name, newRow(run.name)).get(run.name));
      const row = rows.get(run.name);
      const state = JSON.stringify([run, ago(run.updated)]);
      if (row.shown === state) continue;
      row.shown = state;
      row.words = wordsOf(run);
      put(row.cells[1], run.owner ?? h("span.muted", "none"));
      for (const [i, cell] of cellsOf(run).entries()) put(row.cells[i + 2], cell);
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
