// Shows the view that the URL names.

import { setToken, token } from "./api.js";
import { diffView } from "./diff.js";
import { h, heading, put, spaced } from "./dom.js";
import { failure } from "./failure.js";
import { loadOffered } from "./options.js";
import { currentRoute, go, redraw, runRoute, urlOf } from "./route.js";
import { forgetSolution, runView } from "./run.js";
import { runsView } from "./runs.js";
import { savedView } from "./saved.js";
import { signInView } from "./sign-in.js";
import { tensorView } from "./tensor.js";

const view = document.getElementById("view");
const signOut = document.getElementById("sign-out");
let showing = null;

function showTrail(route) {
  const stops = [["Runs", {}]];
  if (route.run) stops.push([route.run, runRoute(route)]);
  const last = route.vs_run ? "Compare" : (route.tensor ?? route.saved);
  if (route.run && last) stops.push([last, route]);
  const link = ([name, to], i) =>
    h("a", { href: urlOf(to), "aria-current": i === stops.length - 1 && "page" }, spaced(name));
  put(document.getElementById("trail"), stops.map(link));
  document.title = [
    ...stops
      .map(([name]) => name)
      .slice(1)
      .reverse(),
    "calibrant",
  ].join(" · ");
}

function viewOf({ run, tensor, saved, vs_run }) {
  if (!run) return runsView;
  if (vs_run) return diffView;
  return tensor ? tensorView : saved ? savedView : runView;
}

async function build(route, signal) {
  try {
    if (route.run) await loadOffered(route, signal);
    return await viewOf(route)(route, signal);
  } catch (error) {
    if (error.code === "unauthenticated") return signInView(error);
    return [heading(route.tensor ?? route.saved ?? route.run ?? "Runs"), failure(route, error)];
  }
}

async function show({ fresh } = {}) {
  takeToken();
  const first = !showing;
  showing?.abort();
  showing = new AbortController();
  const { signal } = showing;
  const route = currentRoute();
  const scroll = history.state?.scroll ?? (fresh ? scrollY : 0);
  if (fresh || !route.run) forgetSolution();
  view.setAttribute("aria-busy", "true");
  const content = await build(route, signal);
  if (signal.aborted) return;

  // Whoever changed an option stays on it. Otherwise the keyboard starts at the new heading.
  const option = document.activeElement.closest("form.options") && document.activeElement.id;
  put(view, content).removeAttribute("aria-busy");
  showTrail(route);
  signOut.hidden = !token();
  const start = view.querySelector("[autofocus]") ?? (first ? null : view.querySelector("h1"));
  ((option && document.getElementById(option)) || start)?.focus({ preventScroll: true });
  scrollTo(0, scroll);
  // On the way back it returns to the link that was followed, once the table has drawn its row.
  const followed = (link) => link.href === history.state?.link;
  requestAnimationFrame(() =>
    [...view.querySelectorAll("a")].find(followed)?.focus({ preventScroll: true }),
  );
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]:not([download])");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.href);
});

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});

signOut.addEventListener("click", () => {
  setToken(null);
  redraw({ fresh: true });
});

// A link to a local daemon brings its token after the #, which a browser never sends.
function takeToken() {
  const secret = location.hash.match(/^#token=([!-~]+)$/)?.[1];
  if (!secret) return;
  setToken(secret, false);
  history.replaceState(null, "", urlOf(currentRoute()));
}

history.scrollRestoration = "manual";
addEventListener("popstate", () => show());
addEventListener("redraw", (event) => show(event.detail));
show();
