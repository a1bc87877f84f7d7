// What all charts share: scales, axes, and a readout that follows the pointer or the arrow keys.

import { h, put, svg } from "./dom.js";
import { real, roughCount } from "./format.js";

const MARGIN = { left: 52, right: 14, top: 10, bottom: 24 };

/** Round values within a domain, at least `least` apart. */
function ticksIn([low, high], n, least = 0) {
  const rough = Math.max((high - low) / n, least);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const gap = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough * 0.999);
  const first = Math.ceil(low / gap);
  const length = Math.max(Math.floor(high / gap) - first + 1, 0);
  return Array.from({ length }, (_, i) => (first + i) * gap);
}

/** A domain with some room at both ends. It is never empty. */
export function padded([low, high], share = 0.05) {
  const room = (high - low || Math.abs(high) || 1) * share;
  return [low - room, high + room];
}

export const realAxis = (domain) => ({ domain, text: (value) => real(value, 7) });
export const wholeAxis = (domain, text = roughCount) => ({ domain, least: 1, text });

/** Maps a domain to pixels, and keeps what lies outside it at the edge. */
function scale([low, high], from, to) {
  return (value) => from + Math.min(Math.max((value - low) / (high - low), 0), 1) * (to - from);
}

function axes(plan, { x, y, box }) {
  const ticks = (axis, n) => axis.ticks ?? ticksIn(axis.domain, n, axis.least);
  const level = (value) => [
    svg("line", { class: "grid", x1: box.left, x2: box.right, y1: y(value), y2: y(value) }),
    svg("text", { class: "y", x: box.left - 8, y: y(value) }, plan.y.text(value)),
  ];
  const label = (value) => svg("text", { x: x(value), y: box.bottom + 17 }, plan.x.text(value));
  return [
    ticks(plan.y, (box.bottom - box.top) / 28).map(level),
    ticks(plan.x, (box.right - box.left) / 75).map(label),
  ];
}

/** A rectangle as path data, of which any number make one cheap element. */
export function block(left, right, top, bottom) {
  const [width, height] = [Math.max(right - left, 1), Math.max(bottom - top, 1)];
  return `M${left.toFixed(1)} ${top.toFixed(1)}h${width.toFixed(1)}v${height.toFixed(1)}h${-width.toFixed(1)}z`;
}

export const path = (kind, parts) => svg("path", { class: kind, d: parts.join("") });

/** Cuts a list into at most `n` stretches of neighbours, each with the index of its first. */
export function stretches(items, n) {
  const size = Math.ceil(items.length / Math.max(n, 1));
  const stretch = (_, i) => ({ first: i * size, items: items.slice(i * size, (i + 1) * size) });
  return Array.from({ length: Math.ceil(items.length / size) }, stretch);
}

/** Each item is [class of the mark, text]. */
export function legend(...items) {
  const item = ([kind, text]) => h("li", h(`span.swatch.${kind}`), text);
  return h("ul.legend", items.filter(Boolean).map(item));
}

/**
 * `plan(width)` gives the axes `x` and `y`, and `draw({x, y, box})`. That gives the `marks`, and
 * the `spots` in the keys' order: each has `left`, `right`, `lines()`, and perhaps `y` and `open()`.
 */
export function chart(label, height, plan) {
  const readout = h("div.readout", { "aria-live": "polite" });
  const cursor = svg("rect", {
    class: "cursor",
    y: MARGIN.top,
    height: height - MARGIN.top - MARGIN.bottom,
  });
  const picture = svg("svg", { height, "aria-hidden": "true" });
  let spots = [];
  let at = -1;

  function point(index) {
    at = index;
    const spot = spots[at];
    element.classList.toggle("pointing", Boolean(spot));
    element.classList.toggle("opens", Boolean(spot?.open));
    if (!spot) return;
    cursor.setAttribute("x", spot.left);
    cursor.setAttribute("width", Math.max(spot.right - spot.left, 1));
    put(
      readout,
      spot
        .lines()
        .filter(Boolean)
        .map((line) => h("div", line)),
    );
    const fits = spot.right + 10 + readout.offsetWidth <= element.clientWidth;
    readout.style.left = `${fits ? spot.right + 10 : Math.max(spot.left - 10 - readout.offsetWidth, 0)}px`;
  }

  function follow(event) {
    const x = event.clientX - element.getBoundingClientRect().left;
    const y = event.clientY - element.getBoundingClientRect().top;
    const distances = spots.map((spot) => {
      const across = Math.max(spot.left - x, x - spot.right);
      return "y" in spot ? Math.hypot(across, spot.y - y) : across;
    });
    const nearest = distances.indexOf(Math.min(...distances));
    if (nearest !== at) point(nearest);
  }

  function onkeydown(event) {
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: Infinity }[event.key];
    if (event.key === "Enter") spots[at]?.open?.();
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    point(Math.min(Math.max(to, 0), spots.length - 1));
  }

  function draw() {
    const box = {
      ...MARGIN,
      right: element.clientWidth - MARGIN.right,
      bottom: height - MARGIN.bottom,
    };
    if (box.right <= box.left) return;
    const planned = plan(box.right - box.left);
    const x = scale(planned.x.domain, box.left, box.right);
    const frame = { x, y: scale(planned.y.domain, box.bottom, box.top), box };
    const drawn = planned.draw(frame);
    put(picture, axes(planned, frame), drawn.marks, cursor);
    spots = drawn.spots;
    point(-1);
  }

  const element = h(
    "div.chart",
    {
      tabindex: 0,
      role: "application",
      "aria-label": `${label}. The arrow keys read its values.`,
      onpointermove: follow,
      onpointerdown: follow,
      onpointerleave: (event) => event.pointerType === "mouse" && point(-1),
      onblur: () => point(-1),
      onclick: () => spots[at]?.open?.(),
      onkeydown,
    },
    picture,
    readout,
  );
  new ResizeObserver(draw).observe(element);
  return { element, draw };
}
