// Reads a summary's histogram. Values count as spread evenly within a bin.

const word = new Uint32Array(1);
const float = new Float32Array(word.buffer);

/** A bin is the float32 bits of a magnitude, shifted right by 18. */
function edgeOf(bin) {
  word[0] = bin << 18;
  return float[0];
}

/** The bins that hold values, rising, as {low, high, n}. Exact zeros are a bin of no width. */
export function binsOf({ histogram, min, max }) {
  const side = ({ first, counts } = { counts: [] }, sign) =>
    counts.map((n, i) => {
      const [a, b] = [sign * edgeOf(first + i), sign * edgeOf(first + i + 1)];
      const within = (value) => Math.min(Math.max(value, min), max);
      return { low: within(Math.min(a, b)), high: within(Math.max(a, b)), n };
    });
  if (!histogram) return [];
  const zeros = { low: 0, high: 0, n: histogram.zeros };
  const all = side(histogram.negative, -1).reverse().concat(zeros, side(histogram.positive, 1));
  return all.filter((bin) => bin.n > 0);
}

/** How many values lie from `from` to just under `to`. */
export function countIn(bins, from, to) {
  let sum = 0;
  for (const { low, high, n } of bins) {
    if (low === high) sum += low >= from && low < to ? n : 0;
    else sum += (n * Math.max(Math.min(high, to) - Math.max(low, from), 0)) / (high - low);
  }
  return sum;
}

export const totalOf = (bins) => bins.reduce((sum, bin) => sum + bin.n, 0);

export function quantile(bins, share) {
  let left = share * totalOf(bins);
  for (const { low, high, n } of bins) {
    if (left <= n) return low + ((high - low) * left) / n;
    left -= n;
  }
  return bins.at(-1).high;
}
