// A tensor's values, with the range of its type and what that clips.

import { binsOf, countIn, quantile, totalOf } from "./bins.js";
import { block, chart, legend, padded, path, realAxis, wholeAxis } from "./chart.js";
import { card, h, toggle } from "./dom.js";
import { count, percent, range, roughCount } from "./format.js";
import { heldBy, hull, typeRange } from "./types.js";

/** What rounds to a code of the type: half a step more than it holds at each end. */
function unclipped(entry) {
  if (!entry?.type) return [-Infinity, Infinity];
  const half = entry.scales.reduce((a, b) => Math.max(a, b)) / 2;
  const [low, high] = typeRange(entry);
  return [low - half, high + half];
}

/** Whether a channel passes its own scale's range, which the widest scale may hide. */
function clipsAChannel(entry, { slices }) {
  if (!slices || slices.axis !== entry.axis || slices.min.length !== entry.scales.length) {
    return false;
  }
  return entry.scales.some((scale, i) => {
    const [low, high] = heldBy(entry, i);
    // A scale that was rounded to float32 may miss an end by a hair.
    const slack = scale * 0.51;
    return slices.min[i] < low - slack || slices.max[i] > high + slack;
  });
}

/** About how many values a type clips, and their share. Null if the histogram cannot tell. */
export function clippedBy(entry, summary) {
  if (entry.scales.length > 1 && clipsAChannel(entry, summary)) return null;
  const [low, high] = unclipped(entry);
  if (summary.min >= low && summary.max <= high) return { n: 0, share: 0 };
  const bins = binsOf(summary);
  if (!bins.length || summary.histogram.unbinned) return null;
  const n = Math.max(Math.round(totalOf(bins) - countIn(bins, low, high)), 1);
  return { n, share: n / totalOf(bins) };
}

/** The values, and the type's range unless that dwarfs them, as a bias's does. */
export function domainOf(values, held) {
  const both = hull([values, held]);
  return padded(both[1] - both[0] <= 30 * (values[1] - values[0]) ? both : values, 0.03);
}

function countAxis(most, logarithmic) {
  if (!logarithmic) return wholeAxis([0, most * 1.05]);
  const top = Math.log10(Math.max(most, 10)) + 0.15;
  return wholeAxis([-0.5, top], (exponent) => roughCount(10 ** exponent));
}

export function histogramCard(summary, entry) {
  const bins = binsOf(summary);
  if (!bins.length)
    return card("Values", null, h("p.muted", "It was observed without a histogram."));
  const [held, kept] = [typeRange(entry), unclipped(entry)];
  const domains = {
    All: domainOf([summary.min, summary.max], held),
    "Middle 99.8%": padded([quantile(bins, 0.001), quantile(bins, 0.999)], 0.03),
  };
  const view = { domain: domains.All, logarithmic: true };
  const outside = entry?.fused ? "cut" : "clipped";

  const plan = (width) => {
    const [low, high] = view.domain;
    const n = Math.ceil(width / 5);
    const edge = (i) => low + ((high - low) * i) / n;
    const columns = Array.from({ length: n }, (_, i) => {
      const [from, to] = [edge(i), edge(i + 1)];
      return { from, to, n: countIn(bins, from, to) };
    });
    const draw = ({ x, y, box }) => {
      const bars = { data: [], [outside]: [] };
      const spots = [];
      for (const column of columns.filter((each) => each.n > 0)) {
        const [left, right] = [x(column.from), x(column.to)];
        // A lone value in a bin that spans several columns must still show.
        const top = (n) => Math.min(y(view.logarithmic ? Math.log10(n) : n), box.bottom - 2);
        const lost =
          countIn(bins, column.from, Math.min(column.to, kept[0])) +
          countIn(bins, Math.max(column.from, kept[1]), column.to);
        const bar = (n) => block(left + 0.5, right - 0.5, top(n), box.bottom);
        if (lost < column.n) bars.data.push(bar(column.n));
        if (lost > 0) bars[outside].push(bar(lost));
        const lines = () => [
          h("strong", range([column.from, column.to])),
          `about ${count(Math.ceil(column.n))} of the values, ${percent(column.n / totalOf(bins))}`,
          lost > 0 && `${lost < column.n ? `about ${count(Math.ceil(lost))}` : "all"} ${outside}`,
        ];
        spots.push({ left, right, lines });
      }
      const ends = (held ?? []).filter((end) => end >= low && end <= high);
      const marks = [
        held && path("held", [block(x(held[0]), x(held[1]), box.top, box.bottom)]),
        Object.entries(bars).map(([kind, parts]) => path(kind, parts)),
        path(
          "limit",
          ends.map((end) => `M${x(end)} ${box.top}V${box.bottom}`),
        ),
      ];
      return { marks, spots };
    };
    const most = Math.max(...columns.map((column) => column.n), 1);
    return { x: realAxis(view.domain), y: countAxis(most, view.logarithmic), draw };
  };

  const { element, draw } = chart("Histogram of the values", 230, plan);
  const set = (key) => (value) => {
    view[key] = value;
    draw();
  };
  const unbinned = summary.histogram.unbinned;
  return card(
    "Values",
    h(
      "div.tools",
      toggle("Values shown", domains, view.domain, set("domain")),
      toggle("Scale of the counts", { Log: true, Linear: false }, true, set("logarithmic")),
    ),
    element,
    legend(
      ["data", "count of values"],
      held && [
        "limit",
        `${entry.scales.length > 1 ? "its widest scale" : "the type"} holds ${range(held)}`,
      ],
      held &&
        clippedBy(entry, summary)?.n !== 0 && [
          outside,
          entry.fused ? "cut by the next op, or clipped" : "clipped",
        ],
    ),
    unbinned &&
      h("p.muted", `Values from ${range(unbinned)} came without a histogram, and are not drawn.`),
  );
}
