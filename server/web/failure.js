// An error, with a link to each tensor at fault.

import { h, shortList } from "./dom.js";
import { plural } from "./format.js";
import { redraw, tensorLink } from "./route.js";

const TITLES = {
  unsolvable: "There is no solution",
  not_found: "Not found",
  denied: "Not allowed",
  invalid: "This cannot be solved as asked",
  damaged: "The stored data is damaged",
};

export function failure(route, error) {
  const faults = error.faults ?? [];
  const fault = ({ tensor, cause }) => [tensorLink(route, tensor), h("span", cause)];
  const again = () => redraw({ fresh: true });
  return h(
    "section.card.failure",
    { role: "alert" },
    h(
      "header",
      h("h2", TITLES[error.code] ?? "The request failed"),
      h("button", { type: "button", onclick: again }, "Try again"),
    ),
    faults.length
      ? [
          h("p", `${plural(faults.length, "tensor")} at fault:`),
          shortList("ul.faults", faults, fault),
        ]
      : h("p", error.message),
  );
}
