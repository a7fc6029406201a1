// Whoever changes what the page wants says so here, and the connections follow in one step.

/** A function that runs `action` once, however often the running script calls it. */
export function batched(action) {
  let scheduled;
  return () => {
    if (scheduled) return;
    scheduled = true;
    queueMicrotask(() => {
      scheduled = false;
      action();
    });
  };
}

let listener;

export const changed = batched(() => listener?.());

export function onChange(action) {
  listener = action;
}

let ticks = 0;

/** A number that is higher at each call. It tells what came first, which a clock cannot always. */
export const tick = () => ++ticks;

/** Seconds since a `Date.now()`. */
export const ageOf = (time) => Math.max(0, Date.now() - time) / 1000;
