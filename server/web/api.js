// Calls the daemon's JSON API, and keeps the token.

// A proxy may serve several daemons from one origin, and none may be sent another's token.
const TOKEN = `calibrant-token ${new URL(".", location).pathname}`;
const POLL_MS = 2000;
const SILENCE_MS = 3000;

export class ApiError extends Error {
  constructor({ code, message, faults }) {
    super(message);
    this.code = code;
    this.faults = faults ?? [];
  }
}

const silence = () => new ApiError({ code: "unavailable", message: "the daemon does not answer" });

export const token = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);

export function setToken(secret, lasting) {
  sessionStorage.removeItem(TOKEN);
  localStorage.removeItem(TOKEN);
  if (secret) (lasting ? localStorage : sessionStorage).setItem(TOKEN, secret);
}

/** Gives the response unread. Fails with an ApiError, or with the signal's reason. */
export async function request(method, params, signal) {
  const headers = token() ? { Authorization: `Bearer ${token()}` } : {};
  const options = { method: "POST", body: JSON.stringify(params), headers, signal };
  const response = await fetch(`api/${method}`, options).catch(() => {
    signal?.throwIfAborted();
    throw silence();
  });
  if (response.ok) return response;
  // A proxy on the way may answer in its own words.
  const foreign = { code: "unavailable", message: `the answer has status ${response.status}` };
  throw new ApiError(await response.json().catch(() => foreign));
}

export const call = async (...parts) => (await request(...parts)).json();

/** Hands on the list of runs, or the error, every few seconds while the page is visible. */
export function pollRuns(signal, onRuns, onError) {
  const poll = async () => {
    if (signal.aborted) return;
    if (!document.hidden) {
      // A request to a frozen or cut-off daemon does not fail; it hangs.
      const overdue = setTimeout(() => onError(silence()), SILENCE_MS);
      await call("runs", {}, signal).then(
        ({ runs }) => onRuns(runs),
        (error) => signal.aborted || onError(error),
      );
      clearTimeout(overdue);
    }
    setTimeout(poll, POLL_MS);
  };
  setTimeout(poll, POLL_MS);
}
