// Builds elements. Strings only ever become text nodes or attribute values, so names stay text.

function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key.slice("on".length), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (isPresent(value)) element.setAttribute(key, value === true ? "" : value);
  }
  return put(element, children);
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

// Joiners stay after another character, since Persian words and emoji need them.
const UNSEEN = /^[\u200c\u200d]|(?![ \u200c\u200d])[\p{Cc}\p{Cf}\p{Z}]/gu;

/** Spells out what would be invisible, or would reorder the text after it. */
const visible = (text) => text.replace(UNSEEN, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

/** A name with the spaces marked that a browser would drop, so that two names never look alike. */
export const spaced = (name) => name.replace(/^ +| {2,}| $/g, (run) => "␣".repeat(run.length));

/** Replaces an element's children. Lists may nest, and null and false are left out. */
export function put(element, ...children) {
  const all = document.createDocumentFragment();
  for (const child of children.flat(Infinity).filter(isPresent)) {
    all.append(typeof child === "string" ? visible(child) : child);
  }
  element.replaceChildren(all);
  return element;
}

/** An HTML element, such as h("p.muted", {title: "..."}, "text"). The attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return fill(element, children[0]?.constructor === Object ? children.shift() : {}, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export const nameOf = (name) => h("span.name", spaced(name));

export const heading = (...children) => h("h1", { tabindex: -1 }, children);

export function card(title, aside, ...children) {
  return h("section.card", h("header", h("h2", title), aside), children);
}

/** A row of headline figures, each [label, value, note]. */
export function figures(...items) {
  const figure = ([label, value, note]) =>
    h("div", h("dt", label), h("dd", value), note ? h("dd.note", note) : null);
  return h("dl.figures", items.filter(Boolean).map(figure));
}

/** Buttons of which one is pressed. `choices` maps each label to its value. */
export function toggle(label, choices, chosen, onChoice) {
  const buttons = Object.entries(choices).map(([text, value]) => {
    const onclick = ({ target }) => {
      for (const button of buttons) button.setAttribute("aria-pressed", button === target);
      onChoice(value);
    };
    return h("button", { type: "button", "aria-pressed": `${value === chosen}`, onclick }, text);
  });
  return h("div.toggle", { role: "group", "aria-label": label }, buttons);
}

/** A list that shows its first items, and the rest on request. */
export function shortList(selector, items, render, shown = 12) {
  const list = h(selector);
  const show = (n) => {
    const onclick = () => {
      show(n + 500);
      list.children[n].querySelector("a")?.focus();
    };
    const more = h("button", { type: "button", onclick }, `${items.length - n} more`);
    const first = items.slice(0, n).map((item) => h("li", render(item)));
    return put(list, first, items.length > n && h("li", more));
  };
  return show(shown);
}
