// A tensor's range in each channel, where one wide channel shows at once.

import { block, chart, legend, path, realAxis, stretches, wholeAxis } from "./chart.js";
import { card, h } from "./dom.js";
import { count, plural, range, real } from "./format.js";
import { domainOf } from "./histogram.js";
import { heldBy, hull, typeRange } from "./types.js";

const TITLE = "Range per channel";

const reach = ([min, max]) => Math.max(-min, max);
const isRange = ([min, max]) => min <= max;

/** A channel with no finite value comes as "inf" to "-inf", and gets an empty range. */
function channelsOf({ min, max, blocks = 1 }) {
  const slice = (i) => (typeof min[i] === "number" ? [min[i], max[i]] : null);
  const channel = (_, c) => hull(Array.from({ length: blocks }, (_, b) => slice(c * blocks + b)));
  return Array.from({ length: min.length / blocks }, channel);
}

function spread(channels) {
  const reaches = channels
    .filter(isRange)
    .map(reach)
    .sort((a, b) => a - b);
  const [median, most] = [reaches[reaches.length >> 1], reaches.at(-1)];
  const widest = channels.findIndex((channel) => reach(channel) === most);
  return (
    most > median && median > 0 && `; channel ${widest} is ${real(most / median, 2)} × the median`
  );
}

export function channelsCard({ slices }, entry) {
  const channels = slices ? channelsOf(slices) : [];
  if (!channels.some(isRange)) {
    return card(
      TITLE,
      null,
      h("p.muted", "It was observed without an axis, so its channels were not kept apart."),
    );
  }
  const perChannel = entry?.axis === slices.axis && entry.scales.length === channels.length;
  const held = entry?.scales.length === 1 ? typeRange(entry) : null;
  const [low, high] = domainOf(hull(channels), held);
  const limits = (held ?? []).filter((end) => end >= low && end <= high);

  const draw = ({ x, y, box }) => {
    const bars = { data: [], clipped: [] };
    const spots = stretches(channels, box.right - box.left).map(({ first, items }) => {
      const [left, right, all] = [x(first - 0.5), x(first + items.length - 0.5), hull(items)];
      const gap = right - left > 3 ? (right - left) * 0.15 : 0;
      const bar = (kind, from, to) =>
        bars[kind].push(block(left + gap, right - gap, y(to), y(from)));
      if (isRange(all)) bar("data", ...all);
      if (held && all[1] > held[1] + entry.scales[0] / 2)
        bar("clipped", Math.max(held[1], all[0]), all[1]);
      if (held && all[0] < held[0] - entry.scales[0] / 2)
        bar("clipped", all[0], Math.min(held[0], all[1]));
      const alone = items.length === 1;
      const lines = () => [
        h(
          "strong",
          alone ? `channel ${first}` : `channels ${first} to ${first + items.length - 1}`,
        ),
        isRange(all) ? range(all) : "no finite value",
        alone &&
          perChannel &&
          `scale ${real(entry.scales[first])} holds ${range(heldBy(entry, first))}`,
      ];
      return { left, right, lines };
    });
    const marks = [
      Object.entries(bars).map(([kind, parts]) => path(kind, parts)),
      path(
        "limit",
        limits.map((end) => `M${box.left} ${y(end)}H${box.right}`),
      ),
    ];
    return { marks, spots };
  };
  const plan = () => ({
    x: wholeAxis([-0.5, channels.length - 0.5], count),
    y: realAxis([low, high]),
    draw,
  });
  return card(
    TITLE,
    h(
      "span.muted",
      `${plural(channels.length, "channel")} on axis ${slices.axis}`,
      spread(channels),
    ),
    chart(TITLE, 200, plan).element,
    legend(["data", "min to max"], limits.length > 0 && ["limit", "the type"]),
    slices.unsliced &&
      h(
        "p.muted",
        `Values from ${range(slices.unsliced)} came without channels, and are not drawn.`,
      ),
  );
}
