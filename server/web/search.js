// A search field, whose words are kept in the URL.

import { h } from "./dom.js";
import { amend } from "./route.js";

/** Whether lower-case `words` hold all those of the query. */
export function matcher(query) {
  const wanted = query.toLowerCase().split(/\s+/);
  return (words) => wanted.every((word) => words.includes(word));
}

/** `onLeave` takes the focus on to the first match. */
export function searchField(route, placeholder, onChange, onLeave) {
  const field = h("input", {
    id: "search",
    type: "search",
    placeholder,
    "aria-label": placeholder,
    "aria-keyshortcuts": "/",
    autocomplete: "off",
    spellcheck: "false",
    value: route.q,
    oninput: () => {
      onChange();
      amend({ q: field.value });
    },
    onkeydown: (event) => {
      if (event.key !== "ArrowDown" && event.key !== "Enter") return;
      event.preventDefault();
      onLeave();
    },
  });
  return field;
}
