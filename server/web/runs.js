// The list of runs, kept live.

import { call, pollRuns } from "./api.js";
import { card, h, heading, put, spaced } from "./dom.js";
import { ago, count, plural, roughCount } from "./format.js";
import { redraw, urlOf } from "./route.js";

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

function newRow(name) {
  const link = h("a.name", { href: urlOf({ run: name }) }, spaced(name));
  const cells = COLUMNS.map((label) => h("td.number", { "data-label": label }));
  return h("tr", h("th", { scope: "row" }, link), cells);
}

export async function runsView(_route, signal) {
  const titles = COLUMNS.map((label) => h("th.number", { scope: "col" }, label));
  const body = h("tbody");
  const head = h("thead", h("tr", h("th", { scope: "col" }, "Run"), titles));
  const table = h("div.card.flush", h("table.runs", head, body));
  const empty = h("div.stack", welcome());
  const status = h("p.muted", { role: "status" });
  const rows = new Map();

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
      for (const [i, cell] of cellsOf(run).entries()) put(row.cells[i + 1], cell);
    }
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
