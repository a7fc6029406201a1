// The server's address. A bundle cannot tell it from its own, as the served script does.
const WARN_AFTER = 3000;
const NO_SERVER = "presence: no server address: call configure({ server }), or give `server`";

let address;
let warning;
const waiting = new Set();

export function configure({ server } = {}) {
  // Without a scheme or a slash, a host's name would be read as a folder of the page.
  if (!/^((http|ws)s?:\/)?\//.test(server)) {
    throw TypeError(`presence: server must start with http://, https:// or /, and is "${server}"`);
  }
  address = `${server}`;
  for (const resume of [...waiting]) {
    waiting.delete(resume);
    resume();
  }
}

export function configuredServer() {
  if (!address) throw Error(NO_SERVER);
  return address;
}

export const hasServer = (options) => Boolean(options.server || address);

/**
 * Calls `resume` after `configure`, since a bundler decides which module runs first. Returns a
 * function that ends the wait.
 */
export function waitForServer(resume) {
  waiting.add(resume);
  warning ??= setTimeout(() => {
    warning = null;
    if (waiting.size) console.warn(NO_SERVER);
  }, WARN_AFTER);
  return () => waiting.delete(resume);
}
