// A tensor's range over the steps of training.

import { binsOf, quantile } from "./bins.js";
import { block, chart, legend, path, realAxis, wholeAxis } from "./chart.js";
import { card, h } from "./dom.js";
import { count, nonFinite, range, steps } from "./format.js";
import { domainOf } from "./histogram.js";
import { hull, typeRange } from "./types.js";

const TITLE = "Range over training";

function describe(bucket) {
  const bins = bucket.histogram?.unbinned ? [] : binsOf(bucket);
  return {
    steps: bucket.steps,
    all: bucket.min === null ? null : [bucket.min, bucket.max],
    // Unlike the extremes, this does not grow with the width of a bucket.
    most: bins.length ? [quantile(bins, 0.005), quantile(bins, 0.995)] : null,
    flaws: nonFinite(bucket),
  };
}

/** `used` are the steps that the solve took of this tensor. */
export function historyCard(history, entry, used) {
  const buckets = history.buckets
    .filter((bucket) => bucket.steps)
    .map(describe)
    .reverse();
  if (!buckets.some((bucket) => bucket.all)) {
    return card(TITLE, null, h("p.muted", "It has no finite values with a step."));
  }
  const held = entry?.scales.length === 1 ? typeRange(entry) : null;
  const [low, high] = domainOf(hull(buckets.map((bucket) => bucket.all)), held);
  const limits = (held ?? []).filter((end) => end >= low && end <= high);
  // Steps are sampled, so each bucket is drawn up to the next.
  const endOf = (i) => buckets[i + 1]?.steps[0] ?? buckets[i].steps[1] + lastGap;
  const lastGap = buckets.length > 1 ? buckets.at(-1).steps[0] - buckets.at(-2).steps[1] : 1;
  // Past 2^53, one step more is the same number.
  const [start] = buckets[0].steps;
  const domain = [start, Math.max(endOf(buckets.length - 1), start * (1 + 1e-12))];

  const draw = ({ x, y, box }) => {
    const layers = { extent: [], bulk: [], data: [], clipped: [] };
    const spots = buckets.map(({ all, most, flaws, ...bucket }, i) => {
      const [left, right] = [x(bucket.steps[0]), x(endOf(i))].map(Math.round);
      if (all) layers.extent.push(block(left, right, y(all[1]), y(all[0])));
      for (const end of all ?? []) layers.data.push(block(left, right, y(end) - 1, y(end) + 1));
      if (most) layers.bulk.push(block(left, right, y(most[1]), y(most[0])));
      if (flaws) layers.clipped.push(block(left, right, box.top - 6, box.top - 2));
      const lines = () => [
        h("strong", steps(bucket.steps)),
        all && `all: ${range(all)}`,
        most && `middle 99%: ${range(most)}`,
        flaws,
      ];
      return { left, right, lines };
    });
    const marks = [
      used && path("zone", [block(x(used[0]), x(used[1] + lastGap), box.top, box.bottom)]),
      Object.entries(layers).map(([kind, parts]) => path(kind, parts)),
      path(
        "limit",
        limits.map((end) => `M${box.left} ${y(end)}H${box.right}`),
      ),
    ];
    return { marks, spots };
  };
  const plan = () => ({ x: wholeAxis(domain, count), y: realAxis([low, high]), draw });
  return card(
    TITLE,
    h("span.muted", "by step"),
    chart(TITLE, 200, plan).element,
    legend(
      ["data.line", "min and max"],
      buckets.some((bucket) => bucket.most) && ["bulk", "middle 99%"],
      limits.length > 0 && ["limit", "the type"],
      used && ["zone", "steps used"],
      buckets.some((bucket) => bucket.flaws) && ["clipped", "NaN or infinity"],
    ),
  );
}
