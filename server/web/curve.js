// The outputs' noise against its cost, from solves of the run with other goals or sizes.

import { call } from "./api.js";
import { chart, padded, path } from "./chart.js";
import { card, h, put, svg, toggle } from "./dom.js";
import { bytes, percent, real } from "./format.js";
import { currentRoute, go, solveParams, urlOf } from "./route.js";
import { decibels, isExact, timeOf } from "./types.js";

const TITLE = "Noise against cost";
const [GOAL_STEP_DB, MOST_GOALS] = [5, 8];
const BUDGETS = [4.25, 4.5, 5, 5.5, 6, 7, 8, 8.5];
// Others share the daemon, so a run whose solve took longer is solved again only on request.
const QUICK_MS = 1500;

/** Each goal lies above what the last solve reached, as a lower one would change next to nothing. */
async function* byGoal(predict) {
  for (let i = 0, goal = 0; i < MOST_GOALS; i++) {
    const predicted = await predict({ goal_db: goal });
    yield { predicted, label: `goal ${goal} dB`, choice: { goal: `${goal}` } };
    if (predicted.snr_db < goal || predicted.snr_db >= 100) return;
    goal = (Math.floor(predicted.snr_db / GOAL_STEP_DB) + 1) * GOAL_STEP_DB;
  }
}

async function* byBits(predict) {
  for (const bits of BUDGETS) {
    // The formats that fit the model may all be larger.
    const predicted = await predict({ bits_per_weight: bits }).catch((error) => {
      if (error.code !== "invalid") throw error;
    });
    if (predicted) yield { predicted, label: `${bits} bits`, choice: { bits: `${bits}` } };
  }
}

const COSTS = {
  Time: {
    of: timeOf,
    text: (time) => `${real(100 * time, 3)}%`,
    title: "of the float model's time",
  },
  Size: { of: (predicted) => predicted.bytes, text: (n) => bytes(n, 4), title: "of weights" },
};

const dot = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

function plan(points, present, cost) {
  const all = [{ predicted: present, label: "this solution" }, ...points];
  const costOf = (point) => cost.of(point.predicted) ?? 1;
  const ratios = all.map((point) => point.predicted.snr_db).filter((db) => !isExact(db));
  const goal = present.goal_db;
  const span = (values) => [Math.min(...values), Math.max(...values)];
  const [low, high] = span([...ratios, goal ?? ratios[0] ?? 0]);
  const draw = ({ x, y, box }) => {
    const placed = all
      .map((point) => ({ ...point, x: x(costOf(point)), y: y(point.predicted.snr_db) }))
      .filter((point, i, placed) => {
        const covers = (other) => Math.hypot(other.x - point.x, other.y - point.y) < 1;
        return placed.findIndex(covers) === i;
      });
    const [own] = placed;
    placed.sort((a, b) => b.y - a.y);
    const spots = placed.map(({ predicted, label, choice, x, y }) => ({
      left: x - 6,
      right: x + 6,
      y,
      lines: () => [
        h("strong", `${decibels(predicted.snr_db)}, `, label),
        ...Object.values(COSTS).map(
          ({ of, text, title }) => of(predicted) && `${text(of(predicted))} ${title}`,
        ),
        predicted.integer_share > 0 && `${percent(predicted.integer_share)} integer work`,
      ],
      open: choice && (() => go(urlOf({ ...currentRoute(), ...choice }))),
    }));
    const line = placed.map((point, i) => `${i ? "L" : "M"}${point.x} ${point.y}`);
    const dots = placed.map((point) => dot(point.x, point.y, 3.5));
    const marks = [
      goal !== null && [
        path("limit", [`M${box.left} ${y(goal)}H${box.right}`]),
        svg("text", { class: "y", x: box.right, y: y(goal) - 8 }, "goal"),
      ],
      svg("text", { class: "y", x: box.right, y: box.bottom + 30 }, cost.title),
      path("line", line),
      path("data", dots),
      path("ring", [dot(own.x, own.y, 7)]),
    ];
    return { marks, spots };
  };
  return {
    x: { domain: padded(span(all.map(costOf)), 0.08), text: cost.text },
    y: { domain: [low - 3, high + 3], least: 1, text: (db) => `${real(db)} dB` },
    draw,
  };
}

// The points do not depend on the goal that is set, so they stay while it is changed.
let kept = null;

export function forgetCurve() {
  kept = null;
}

/** `control` is "goal" or "bits". Gives nothing where no cost is predicted. */
export function curveCard(route, { solution: { predicted }, tookMs }, control, signal) {
  const costs = Object.entries(COSTS).filter(([, cost]) => predicted && cost.of(predicted));
  if (!control || !costs.length) return null;
  const params = solveParams({ ...route, goal: "", bits: "" });
  const key = JSON.stringify(params);
  const points = kept?.key === key ? kept.points : [];
  let [[, cost]] = costs;
  const curve = chart(TITLE, 170, () => plan(points, predicted, cost));
  const status = h("span.muted", { role: "status" });
  const ready = () => put(status, "Choose a point to solve for it");

  async function solve() {
    put(status, "Solving…");
    const predict = (more) => call("solve", { ...params, ...more, format: "predicted" }, signal);
    try {
      for await (const point of (control === "bits" ? byBits : byGoal)(predict)) {
        points.push(point);
        curve.draw();
      }
      kept = { key, points };
      ready();
    } catch (error) {
      put(status, h("span.bad", `Unfinished: ${error.message}`));
    }
  }

  if (points.length) ready();
  else if (tookMs < QUICK_MS) solve();
  else put(status, h("button.link", { type: "button", onclick: solve }, "Solve for the curve"));
  const choose = (chosen) => {
    cost = chosen;
    curve.draw();
  };
  const aside = h("div.tools", status, toggle("Cost", Object.fromEntries(costs), cost, choose));
  return card(TITLE, aside, h("div.curve", curve.element));
}
