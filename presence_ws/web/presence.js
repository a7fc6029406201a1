// The presence-ws browser client. presence.d.ts describes its API.
const HOME = new URL("..", import.meta.url).href;
const FINAL = [1009, 4400, 4403];
const GUEST_KEY = "presence:guest";
const PATIENCE = 8000;
const links = new Map();
const pageGuest = crypto.getRandomValues(new Uint32Array(4)).join("-");
let idle = false;
let idleTimer;
let tabs;

function guestId(storage) {
  try {
    if (storage !== "none") return (localStorage[GUEST_KEY] ||= pageGuest);
  } catch {} // Storage is blocked.
  return pageGuest;
}

// One room's connection, shared by all who join it.
class Link extends EventTarget {
  handles = new Map(); // Each with the token that it gave.
  token = null;
  last = { state: "connecting" };

  constructor(url, options) {
    super();
    this.url = url;
    this.options = options;
    this.start();
  }

  emit(type, detail) {
    if (this.last[type] === detail) return;
    this.last[type] = detail;
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  status() {
    return this.away || idle ? "away" : "online";
  }

  address(route) {
    const { guest, storage, observe } = this.options;
    const query = new URLSearchParams(
      observe ? { observe: 1 } : { guest: guest || guestId(storage) },
    );
    if (this.resume) query.set("resume", 1);
    return `${this.url}/${route}?${query}`;
  }

  send(message) {
    const open = this.socket?.readyState === 1;
    if (open) this.socket.send(JSON.stringify(message));
    return open;
  }

  sendStatus() {
    if (this.polling) this.pollIn(0);
    else if (!this.options.observe) this.send({ type: "status", status: this.status() });
  }

  setToken(token) {
    if (token === this.token) return;
    this.token = token;
    this.start();
  }

  start(delay) {
    const { polled } = this;
    this.stop("connecting");
    this.ended = this.ticket = this.lostAt = null;
    this.wait(() => this.connect(), delay);
    if (polled) this.pollIn(delay);
  }

  stop(state = "closed") {
    this.hangUp();
    this.stopPolling();
    this.emit("state", state);
  }

  wait(action, delay) {
    clearTimeout(this.timer);
    this.timer = setTimeout(action, delay);
  }

  hangUp() {
    clearTimeout(this.timer);
    if (this.socket) this.socket.onmessage = this.socket.onclose = null;
    this.socket?.close();
    this.socket = this.attempt = null;
  }

  // One token serves a whole outage, which spares the backend.
  async getToken() {
    const { token } = this;
    this.ticket ||= new Promise((resolve, reject) => {
      setTimeout(reject, PATIENCE, new Error("presence: token timed out"));
      Promise.resolve(token?.call ? token() : token).then(resolve, reject);
    });
    try {
      return (this.bearer = await this.ticket);
    } catch (error) {
      this.ticket = null;
      throw error;
    }
  }

  async connect() {
    const attempt = (this.attempt = {});
    const retry = (event) => {
      if (this.attempt !== attempt) return;
      this.hangUp();
      const delay = this.failed(event?.code, this.polled);
      if (!delay) return;
      this.wait(() => this.connect(), delay);
      // Where sockets have worked, a short outage is more likely a restart than a firewall.
      const blocked = !this.hadSocket || Date.now() - this.lostAt > 12000;
      if (blocked && !event?.reason && !this.polling) this.pollIn(0);
    };
    this.wait(retry, PATIENCE);
    try {
      const token = await this.getToken();
      if (this.attempt !== attempt) return;
      const status = this.status();
      const url = `${this.address("ws").replace("http", "ws")}&status=${status}`;
      const socket = (this.socket = new WebSocket(
        url,
        token ? ["presence.v1", `bearer.${token}`] : [],
      ));
      socket.onopen = () => status === this.status() || this.sendStatus();
      socket.onclose = retry;
      socket.onmessage = ({ data }) => {
        const message = JSON.parse(data);
        if (message.type === "error") this.emit("error", message);
        if (message.type !== "count") return;
        this.hadSocket = true;
        this.ticket = null;
        this.stopPolling();
        this.wait(retry, message.interval * 1500 + 2000); // The watchdog.
        this.receive(message);
      };
    } catch (error) {
      this.emit("error", { code: "connect_failed", message: String(error) });
      retry();
    }
  }

  receive(message) {
    this.resume = true;
    this.lostAt = null;
    this.emit("count", message);
    this.emit("state", "open");
  }

  // Returns the delay before the next try: short at first, to beat the server's lease.
  failed(code, slow) {
    if (FINAL.includes(code)) {
      this.ended = true;
      return this.stop();
    }
    if (code === 4401) this.ticket = null;
    if (!slow) this.emit("state", "connecting");
    slow ||= code === 4429 || (code === 4401 && !this.token?.call);
    const down = Date.now() - (this.lostAt ||= Date.now());
    const ceiling = slow ? 30000 : Math.min(Math.max(down / 8, 1500), 30000);
    return ceiling * (0.2 + 0.8 * Math.random());
  }

  request(status) {
    const headers = this.bearer ? { Authorization: `Bearer ${this.bearer}` } : {};
    const init = { headers, signal: AbortSignal.timeout(PATIENCE) };
    if (this.options.observe) return fetch(this.address("count"), init);
    const body = JSON.stringify({ status });
    return fetch(this.address("heartbeat"), { ...init, method: "POST", body, keepalive: true });
  }

  pollIn(delay) {
    clearTimeout(this.polling);
    const turn = (this.polling = setTimeout(async () => {
      let response, message;
      try {
        await this.getToken();
        this.asked = true; // A beat counts even if its answer never comes.
        response = await this.request(this.status());
        message = await response.json();
      } catch {}
      if (this.polling !== turn) return;
      if (message?.type === "count") {
        this.polled = true;
        this.pollIn(message.interval * 1000);
        return this.receive(message);
      }
      if (message?.code) this.emit("error", { code: message.code, message: message.detail });
      const next = this.failed(message?.code && 4000 + response.status);
      if (next) this.pollIn(next);
    }, delay));
  }

  stopPolling() {
    clearTimeout(this.polling);
    if (this.asked && !this.options.observe) {
      this.request("offline").catch(() => {});
      tabs?.postMessage(this.url);
    }
    this.polling = this.polled = this.asked = null;
  }
}

export function join(room, options = {}) {
  if (/^\.{0,2}$/.test(room ?? "")) throw new RangeError("presence: bad room name");
  const server = (options.server || HOME).replace(/^ws/, "http").replace(/\/$/, "");
  const url = new URL(`${server}/v1/rooms/${encodeURIComponent(room)}`, location).href;
  const key = [url, !options.observe, options.guest].join();
  const link = links.get(key) || new Link(url, options);
  links.set(key, link);
  const left = new AbortController();
  const { signal } = left;
  const handle = {
    on(type, listener) {
      let missed = type !== "error" && link.last[type];
      const relay = ({ detail }) => {
        missed = null;
        listener(detail);
      };
      link.addEventListener(type, relay, { signal });
      queueMicrotask(() => missed && !signal.aborted && listener(missed));
      return () => {
        missed = null;
        link.removeEventListener(type, relay);
      };
    },
    setStatus(status) {
      link.away = status === "away";
      link.sendStatus();
    },
    setToken(token = null) {
      if (signal.aborted) return;
      link.handles.set(handle, token);
      link.setToken(token);
    },
    add: (counter, by = 1) => link.send({ type: "add", counter, by }),
    leave() {
      if (signal.aborted) return;
      left.abort();
      // Deferred, so that remounting keeps the socket.
      setTimeout(() => {
        link.handles.delete(handle);
        if (!link.handles.size) {
          links.delete(key);
          link.stop();
        } else if (![...link.handles.values()].some(Boolean)) link.setToken(null);
      });
    },
  };
  link.handles.set(handle, null);
  if (options.token) handle.setToken(options.token);
  return handle;
}

class PresenceCount extends HTMLElement {
  static observedAttributes = [
    "room",
    "metric",
    "compact",
    "observe",
    "token",
    "server",
    "storage",
  ];
  #room;

  attributeChangedCallback(name, old, value) {
    if (name === "token") this.#room?.setToken(value);
    else if (this.isConnected && old !== value) this.connectedCallback();
  }

  connectedCallback() {
    this.disconnectedCallback();
    const [name, metric, compact, observe, token, server, storage] =
      PresenceCount.observedAttributes.map((name) => this.getAttribute(name));
    if (!name) return;
    const isOn = (flag) => flag !== null && flag !== "false";
    const style = isOn(compact) ? { notation: "compact", maximumFractionDigits: 1 } : {};
    let format = new Intl.NumberFormat([], style);
    try {
      const { lang } = this.closest("[lang]") || document.documentElement;
      format = new Intl.NumberFormat(lang.replace("_", "-"), style);
    } catch {}
    this.ariaLive ||= "off";
    this.#room = join(name, { observe: isOn(observe), token, server, storage });
    this.#room.on("count", (message) => {
      const value = { ...message, ...message.counters }[metric || "count"];
      this.textContent = Number.isFinite(value) ? format.format(value) : "";
      this.toggleAttribute("stale", !!message.stale);
    });
    this.#room.on("error", (error) => console.warn(`presence: ${name}: ${error.message}`));
    this.#room.on("state", (state) => {
      this.setAttribute("state", state);
      if (state !== "open" && this.textContent) this.setAttribute("stale", "");
    });
  }

  disconnectedCallback() {
    this.#room?.leave();
    this.#room = null;
    this.textContent = "";
    this.removeAttribute("stale");
    this.removeAttribute("state");
  }
}

function watchIdle(waited) {
  const playing = [...document.querySelectorAll("video,audio")].some((media) => !media.paused);
  const was = idle;
  idle = waited === true && !playing && navigator.mediaSession?.playbackState !== "playing";
  if (idle !== was) links.forEach((link) => link.sendStatus());
  clearTimeout(idleTimer);
  if (document.hidden) idleTimer = setTimeout(watchIdle, 60000, true);
}

const wake = () => links.forEach((link) => link.ended || link.start(Math.random() * 500));
try {
  // Tabs share one heartbeat, so when one ends it the others renew it.
  tabs = new BroadcastChannel("presence");
  tabs.onmessage = ({ data }) =>
    links.forEach((link) => link.polled && link.url === data && link.pollIn(500));
} catch {} // Storage is blocked.
addEventListener("pagehide", () => links.forEach((link) => link.stop()));
addEventListener("pageshow", (event) => event.persisted && wake());
addEventListener("online", wake);
// Tabs that opened together each made an id. The last one stored wins.
addEventListener("storage", (event) => event.key === GUEST_KEY && wake());
addEventListener("visibilitychange", watchIdle);
watchIdle();
if (!customElements.get("presence-count")) customElements.define("presence-count", PresenceCount);
