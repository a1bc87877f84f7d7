// Numbers and times as people read them.

const grouped = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (n) => grouped.format(n);
export const roughCount = (n) => (n < 10000 ? count(n) : compact.format(n));
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function real(value, digits = 4) {
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  const text = size && (size < 1e-4 || size >= 1e6) ? rounded.toExponential() : `${rounded}`;
  return text.replace("e+", "e").replaceAll("-", "−");
}

export const range = ([min, max]) => `${real(min)} to ${real(max)}`;
/** Nearly all must not read as all. */
export const percent = (share) => `${real(100 * share, share > 0.99 ? 4 : 2)}%`;

export function bytes(n, digits = 3) {
  const power = Math.min(Math.max(Math.floor(Math.log10(n) / 3), 0), 4);
  return `${real(n / 1000 ** power, digits)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function steps([first, last]) {
  return first === last ? `step ${count(first)}` : `steps ${count(first)} to ${count(last)}`;
}

/** Such as "3 NaN, 1 inf", or "" if all of a summary's values were finite. */
export function nonFinite(summary) {
  const counts = { NaN: summary?.nan, inf: summary?.pos_inf + summary?.neg_inf };
  const seen = Object.entries(counts).filter(([, n]) => n > 0);
  return seen.map(([kind, n]) => `${roughCount(n)} ${kind}`).join(", ");
}

export function ago(unixTime) {
  const seconds = Date.now() / 1000 - unixTime;
  for (const [unit, size] of Object.entries({ d: 86400, h: 3600, min: 60 })) {
    if (seconds >= size) return `${Math.floor(seconds / size)} ${unit} ago`;
  }
  return "just now";
}
