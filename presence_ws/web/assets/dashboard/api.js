// Calls to the operator's API.
import { h } from "../dom.js";
import { t } from "../language.js";
import { apiKey } from "../preferences.js";
import { session } from "./session.js";

const ROOT = new URL("../../v1/", import.meta.url);
const TIMEOUT_MS = 15000;
const MAX_NAME_BYTES = 200;

/** `status` is the HTTP status, or 0 if there was no answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Not a fault: the server was told to keep no history. */
export class HistoryOff extends Error {}

/** Whether a path can carry `text` as a room or a viewer. A browser resolves `.` and `..`. */
export function isName(text) {
  return !/^\.{0,2}$|\p{Cc}/u.test(text) && new Blob([text]).size <= MAX_NAME_BYTES;
}

export const roomPath = (room) => `rooms/${encodeURIComponent(room)}`;
export const viewerPath = (viewer) => `viewers/${encodeURIComponent(viewer)}`;

async function request(path, { query = {}, body, key = apiKey.get(), ...init }) {
  const url = new URL(path, ROOT);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  const headers = { Authorization: `Bearer ${key}` };
  if (body) headers["Content-Type"] = "application/json";
  let response;
  try {
    response = await fetch(url, {
      ...init,
      headers,
      body: JSON.stringify(body),
      cache: "no-store",
    });
  } catch {
    throw new ApiError(0, t("The server cannot be reached."));
  }
  if (response.ok) return response;
  if (response.status === 401 && session.health) session.close();
  const problem = await response.json().catch(() => ({}));
  const { status } = response;
  throw new ApiError(status, problem.detail ?? t("The server answered {status}.", { status }));
}

export async function get(path, query, key) {
  const response = await request(path, { query, key, signal: AbortSignal.timeout(TIMEOUT_MS) });
  return response.json();
}

export async function getHistory(path, query) {
  if (session.health.database.state === "none") throw new HistoryOff();
  return get(path, query);
}

export function send(method, path, body) {
  return request(path, { method, body });
}

/** Saves a route's CSV. A plain link could not carry the key. */
export async function downloadCsv(path, query, name) {
  const response = await request(path, { query: { ...query, format: "csv" } });
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: `${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
