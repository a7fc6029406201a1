// What the hooks share: a room or a client that is open while a component is mounted.
import { useEffect, useState } from "react";
import { isFinal, isNotice } from "../../retry.js";
import { OPEN } from "../../subscription.js";
import { hasServer, waitForServer } from "../server.js";
import { useLatest } from "./latest.js";
import { useTokenSource } from "./token.js";

const NOTHING = {};

/** Such an error is over once messages come again. */
const isPassing = (error) => error && !isFinal(error.code) && !isNotice(error.code);

/**
 * Returns the `state`, the `error`, and whatever `open` has noted about `subject`. Nothing is
 * followed while `subject` is null. What was noted is dropped when it changes, and is kept when
 * only `details` or the options do.
 *
 * `open(options, note)` returns the room or client as `source`, and the function `close`.
 */
export function useFollow(subject, details, options, open) {
  const { server, guest, storage, idleAfter } = options;
  const token = useTokenSource(options);
  const latest = useLatest(options);
  const key = subject === null ? null : JSON.stringify([subject, server]);
  const [noted, setNoted] = useState({ key });
  // During the render, so that no frame shows one room's figures under another's name.
  if (noted.key !== key) setNoted({ key });

  useEffect(() => {
    if (key === null) return;
    const change = (next) => setNoted((old) => (old.key === key ? next(old) : old));
    const note = (fields) => change((old) => ({ ...old, ...fields }));
    let stop;

    function start() {
      const { source, close } = open({ server, guest, storage, idleAfter, token }, note);
      stop = close;
      source.on("state", (state) => {
        const isOver = (error) => state === OPEN && isPassing(error);
        change((old) => ({ ...old, state, error: isOver(old.error) ? undefined : old.error }));
      });
      source.on("error", (error) => {
        note({ error });
        latest.current.onError?.(error);
      });
    }

    change((old) => (old.error ? { ...old, error: undefined } : old));
    if (hasServer({ server })) start();
    else stop = waitForServer(start);
    return () => stop();
  }, [key, JSON.stringify(details), guest, storage, idleAfter, token]);

  return noted.key === key ? noted : NOTHING;
}
