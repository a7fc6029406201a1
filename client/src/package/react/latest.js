import { useInsertionEffect, useRef } from "react";

/** A ref to `value` as last committed. It is up to date before any other effect runs. */
export function useLatest(value) {
  const latest = useRef(value);
  useInsertionEffect(() => {
    latest.current = value;
  });
  return latest;
}
