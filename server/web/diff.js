// Two solutions side by side, as the daemon compares them.

import { call } from "./api.js";
import { h, heading, spaced } from "./dom.js";
import { failure } from "./failure.js";
import { ago, bytes, count, percent, range, real, steps } from "./format.js";
import { offered } from "./options.js";
import { diffUrl, go, sidesOf, solveParams, tensorLink, urlOf } from "./route.js";
import { byName } from "./rows.js";
import { table } from "./table.js";
import { decibels, shareMeter, timeOf } from "./types.js";

const LABELS = ["Before", "After"];
const CHANGES = {
  added: "added",
  removed: "removed",
  type: "of another type",
  range: "of another range",
  scales: "of other scales",
  noise: "of other noise",
  same: "the same",
};

const paramsOf = (side) => (side.saved ? { run: side.run, name: side.saved } : solveParams(side));

/** Each choice is [value, text]. */
function menu(id, label, choices, chosen, onChoice) {
  const known = choices.some(([value]) => value === chosen);
  const all = known ? choices : [...choices, [chosen, chosen]];
  const option = ([value, text]) => h("option", { selected: value === chosen }, spaced(text));
  const onchange = ({ target }) => onChoice(all[target.selectedIndex][0]);
  return h("label.field", label, h("select", { id, onchange }, all.map(option)));
}

/** What keeps these from being listed, the comparison reports too. */
async function versionsOf(run, signal) {
  const list = async (key) => (await call(key, { run }, signal).catch(() => ({})))[key] ?? [];
  const [attempts, solutions] = await Promise.all([list("attempts"), list("solutions")]);
  return [
    ...attempts.map(({ attempt, current, updated }) =>
      current
        ? ["", "The current attempt"]
        : [`attempt ${attempt}`, `Attempt ${attempt.slice(0, 24)}, ${ago(updated)}`],
    ),
    ...solutions.map(({ name, saved }) => [`saved ${name}`, `Saved as ${name}, ${ago(saved)}`]),
  ];
}

function chooser(sides, i, runs, versions) {
  const side = sides[i];
  const change = (to) => go(diffUrl(...sides.with(i, to)));
  const kind = ["saved", "attempt"].find((key) => side[key]);
  const setVersion = (version) => {
    const [, key, name] = version.match(/^(\w*) ?(.*)$/s);
    change({ ...side, attempt: "", saved: "", from: "", to: "", [key]: name });
  };
  const targets = [["", "The job's"], ...offered.targets.map((name) => [name, name])];
  const setTarget = (target) => change({ ...side, target, goal: "", bits: "" });
  const names = runs.map(({ name }) => [name, name]);
  const setRun = (run) => change({ run, target: side.target });
  return h(
    "form.options",
    menu(`run-${i}`, "Run", names, side.run, setRun),
    menu(`version-${i}`, "Version", versions, kind ? `${kind} ${side[kind]}` : "", setVersion),
    !side.saved && menu(`target-${i}`, "Target", targets, side.target ?? "", setTarget),
  );
}

const signed = (value, text) => `${value < 0 ? "−" : "+"}${text(Math.abs(value))}`;
const points = (share) => `${real(100 * share, 2)} points`;

// Each is a label, what reads it, its text, that of a change, and the sign of one for the better.
const FIGURES = [
  ["Output SNR", (side) => side.predicted?.snr_db, decibels, decibels, 1],
  ["Weights", (side) => side.predicted?.bytes, bytes, bytes, -1],
  ["Bits per weight", (side) => side.predicted?.bits_per_weight, real, real, -1],
  ["Integer work", (side) => side.predicted?.integer_share, percent, points, 1],
  ["Time, of float's", (side) => timeOf(side.predicted), percent, points, -1],
  ["Ops in float", (side) => side.float_ops, count, count, 0],
  ["Goal", (side) => side.predicted?.goal_db, decibels],
  ["Gains", (side) => side.predicted?.gains, String],
  ["Solved", (side) => [side.target, side.method, side.steps && steps(side.steps)], listed],
];

function listed(words) {
  return words.filter(Boolean).join(", ");
}

function totals(sides, answer) {
  const row = ([label, read, text, changeText, better]) => {
    const values = [read(answer.before) ?? null, read(answer.after) ?? null];
    if (values.every((value) => value === null)) return null;
    const subtracts =
      changeText && values.every((value) => value !== null && text(value) !== "exact");
    const change = !subtracts ? 0 : values[1] - values[0];
    const grade = change * better > 0 ? "better" : change * better < 0 ? "bad" : "muted";
    const cells = values.map((value) => h("td", value === null ? "none" : text(value)));
    const moved = change !== 0 && h(`span.${grade}`, signed(change, changeText));
    return h("tr", h("th.muted", { scope: "row" }, label), cells, h("td", moved));
  };
  const links = sides.map((side, i) => h("a", { href: urlOf(side) }, LABELS[i]));
  const titles = ["Predicted", ...links, "Change"].map((t) => h("th", { scope: "col" }, t));
  return h(
    "div.card.flush",
    h("table.totals", h("thead", h("tr", titles)), h("tbody", FIGURES.map(row))),
  );
}

/** A tensor's own view solves anew, so a saved solution shows the tensor's row instead. */
function linkIn(side, tensor) {
  const { run, saved } = side;
  if (!saved) return tensorLink(side, tensor);
  return h("a.name", { href: urlOf({ run, saved, q: tensor }) }, spaced(tensor));
}

function changes(route, sides, { tensors }, signal) {
  const rows = tensors.map((row, at) => {
    const words = [row.tensor, row.change, row.before?.type, row.after?.type];
    return { ...row, name: row.tensor, at, words: words.join(" ").toLowerCase() };
  });
  const most = Math.abs(tensors[0].noise_change);
  const state = (side) =>
    side && [side.type, side.range && h("span.scales", `, ${range(side.range)}`)];
  const cellsOf = ({ tensor, change, before, after, noise_change: noise }) => [
    h("div", linkIn(sides[after ? 1 : 0], tensor)),
    change,
    state(before),
    state(after),
    noise !== 0 &&
      shareMeter(signed(noise, percent), Math.abs(noise) / most, noise > 0 ? "bad" : "data"),
  ];
  const columns = [
    ["tensor", "Tensor", "name"],
    ["change", "Change"],
    ["state", "Before"],
    ["state", "After"],
    ["snr", "Change in noise", "noise"],
  ];
  const orders = { name: byName, noise: { compare: (a, b) => a.at - b.at, falls: true } };
  const hint = "Search names, changes and types";
  return table(route, rows, { columns, cellsOf, orders, usual: "noise", hint }, signal);
}

export async function diffView(route, signal) {
  const sides = sidesOf(route);
  const [before, after] = sides.map(paramsOf);
  const [{ runs }, answer, ...versions] = await Promise.all([
    call("runs", {}, signal),
    call("diff", { before, after }, signal).catch((error) => ({ error })),
    ...sides.map((side) => versionsOf(side.run, signal)),
  ]);
  const counts = Object.entries(CHANGES)
    .filter(([change]) => answer.counts?.[change])
    .map(([change, words]) => `${count(answer.counts[change])} ${words}`);
  const choosers = LABELS.map((label, i) =>
    h("section.card.side", h("h2", label), chooser(sides, i, runs, versions[i])),
  );
  const subtitle = counts.length > 0 && `Tensors: ${listed(counts)}.`;
  return [
    h("div.title", h("div", heading("Compare"), h("p.muted", subtitle))),
    h("div.pair", choosers),
    answer.error ? failure(route, answer.error) : totals(sides, answer),
    answer.tensors?.length > 0 && changes(route, sides, answer, signal),
  ];
}
