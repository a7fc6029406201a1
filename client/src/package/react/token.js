// The client takes each token function for an identity, with a socket of its own. But an inline
// function is new at every render, and after a login the same one is another identity. So the
// client is given a stand-in, which changes with `tokenKey` alone.
import { useEffect, useMemo } from "react";
import { tokenSource } from "../../token.js";
import { useLatest } from "./latest.js";

/** By the function that each began with, so that hooks with the same one share a socket. */
const standIns = new WeakMap();

function standInFor(first, tokenKey) {
  const known = standIns.get(first);
  if (known && Object.is(known.tokenKey, tokenKey)) return known;
  const holders = new Set();
  const ask = () => {
    const functions = [...holders].map((holder) => holder.current);
    // One hook's new function must not answer for another that still gives the first.
    const isReplaced = functions.length && !functions.includes(first);
    return (isReplaced ? functions[0] : first)();
  };
  standIns.set(first, { tokenKey, holders, ask });
  return standIns.get(first);
}

export function useTokenSource(options) {
  const { token, tokenUrl, tokenKey } = options;
  const source = tokenSource(options);
  const latest = useLatest(source);
  // A `tokenUrl` with no key goes as it is, to share its socket with the elements that name it.
  const needsStandIn = typeof source === "function" && Boolean(token || "tokenKey" in options);
  const standIn = useMemo(
    () => (needsStandIn ? standInFor(source, tokenKey) : null),
    [needsStandIn, token ? null : tokenUrl, tokenKey],
  );
  useEffect(() => {
    standIn?.holders.add(latest);
    return () => standIn?.holders.delete(latest);
  }, [standIn]);
  return standIn?.ask ?? source;
}
