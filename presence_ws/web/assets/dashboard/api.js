// Calls to the operator's API.
import { h } from "../dom.js";
import { apiKey } from "../preferences.js";
import { ApiError, HistoryOff } from "./errors.js";
import { session } from "./session.js";

const ROOT = new URL("../../v1/", import.meta.url);
// `fetch` refuses an address with a password in it. The browser sends that by itself.
Object.assign(ROOT, { username: "", password: "" });

/** The most items that one answer holds. */
export const MAX_LIMIT = 1000;

const READ_MS = 15000;
const CHANGE_MS = 30000;
const DOWNLOAD_MS = 600000;
const MAX_NAME_BYTES = 200;
const DOTS = /^\.\.?$/;

const reads = new Set();

export const fitsInName = (text) =>
  !/[\p{Cc}\p{Cs}]/u.test(text) && new Blob([text]).size <= MAX_NAME_BYTES;
export const isViewerId = (text) => text !== "" && fitsInName(text);
export const isRoomName = (text) => isViewerId(text) && !DOTS.test(text);

export const roomPath = (room) => `rooms/${encodeURIComponent(room)}`;
export const showPath = (room, id) => `${roomPath(room)}/shows/${id}`;
/** A browser would resolve `.` and `..`, so the API also takes those with %7F after them. */
export const viewerPath = (viewer) =>
  `viewers/${encodeURIComponent(viewer)}${DOTS.test(viewer) ? "%7F" : ""}`;

const json = (response) => (response.status === 204 ? null : response.json());

async function request(path, { query = {}, body, headers, key = apiKey.get(), ...options }) {
  const { method, timeout, read = json, controller = new AbortController() } = options;
  const url = new URL(path, ROOT);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  const timer = setTimeout(() => controller.abort(), timeout);
  let error;
  try {
    const response = await fetch(url, {
      method,
      // Not Authorization, which a proxy in front may need for its own password.
      headers: { ...headers, "X-API-Key": key, "Content-Type": "application/json" },
      body: JSON.stringify(body),
      cache: "no-store",
      signal: controller.signal,
    });
    if (response.ok) return await read(response);
    error = new ApiError(response.status, await response.json().catch(() => ({})));
  } catch {
    error = new ApiError(0, { code: "no_answer" });
  } finally {
    clearTimeout(timer);
  }
  if (error.isAboutKey && session.current && key === apiKey.get())
    session.close({ endedBy: error });
  throw error;
}

export function get(path, query, key) {
  const controller = new AbortController();
  reads.add(controller);
  return request(path, { query, key, controller, timeout: READ_MS }).finally(() =>
    reads.delete(controller),
  );
}

/** A browser has only a few connections to a host, and those of a view that was left may hang. */
export function cancelReads() {
  for (const controller of reads) controller.abort();
}

export async function getHistory(path, query) {
  if (!session.current?.history) throw new HistoryOff();
  return get(path, query);
}

/** The items of a list in history, and none where no history is kept. */
export async function historyItems(path, query) {
  return session.current?.history ? (await get(path, query)).items : [];
}

/** `options` may hold `body`, `query` and `headers`. */
export function send(method, path, options) {
  return request(path, { ...options, method, timeout: CHANGE_MS });
}

/** Saves a route's answer as a file. A plain link could not carry the key. */
export async function download(format, path, query, name) {
  const file = await request(path, {
    query: { ...query, format },
    timeout: DOWNLOAD_MS,
    read: (response) => response.blob(),
  });
  const href = URL.createObjectURL(file);
  h("a", { href, download: `${name}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
