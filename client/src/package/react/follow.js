// What the hooks share: a room or a client that is open while a component is mounted.
import { useEffect, useRef, useState } from "react";
import { isFinal, isNotice } from "../../retry.js";
import { CLOSED, isAnswered } from "../../subscription.js";
import { readToken } from "../../token.js";
import { hasServer, waitForServer } from "../server.js";
import { useLatest } from "./latest.js";
import { useTokenSource } from "./token.js";

const NOTHING = {};

/** Such an error is over once messages come again. */
const isPassing = (error) => error && !isFinal(error.code) && !isNotice(error.code);

/**
 * Returns the `state`, the `error`, and whatever `open` has noted about `subject`. Nothing is
 * followed while `subject` is null. What was noted is dropped when it or the user changes, and is
 * kept when only `details` or other options do.
 *
 * `open(options, note, user)` returns the room or client as `source`, and the function `close`.
 */
export function useFollow(subject, details, options, open) {
  const { server, guest, storage, idleAfter } = options;
  const token = useTokenSource(options);
  const latest = useLatest(options);
  const key = subject === null ? null : JSON.stringify([subject, server]);
  // A function stands for its user, since it changes only with `tokenKey`.
  const user = typeof token === "function" ? token : readToken(token).user;
  const [noted, setNoted] = useState({ key, user });
  const lastUser = useRef();
  const isOwn = (notes) => notes.key === key && notes.user === user;
  // During the render, so that no frame shows one room's or user's figures under another's name.
  if (!isOwn(noted)) setNoted({ key, user });

  useEffect(() => {
    if (key === null) return;
    const change = (next) => setNoted((old) => (isOwn(old) ? next(old) : old));
    const note = (fields) => change((old) => ({ ...old, ...fields }));
    let stop;

    function start() {
      // For the same user, other options or names are no reason to ask for a token again.
      const continues = lastUser.current === user;
      lastUser.current = user;
      const common = { server, guest, storage, idleAfter, token, continues };
      const { source, close } = open(common, note, user);
      stop = close;
      source.on("state", (state) => {
        // A room that was closed opens again only for another token or user.
        const isOver = (error, old) =>
          (isAnswered(state) && isPassing(error)) || (old.state === CLOSED && state !== CLOSED);
        change((old) => ({ ...old, state, error: isOver(old.error, old) ? undefined : old.error }));
      });
      source.on("reset", () => note({ message: undefined }));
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

  return isOwn(noted) ? noted : NOTHING;
}
