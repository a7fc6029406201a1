// Values kept by the browser. Where storage is blocked they last until the page is left.

export function kept(area, name) {
  const key = `presence:${name}`;
  let value = null;
  try {
    value = window[area].getItem(key);
  } catch {}
  return {
    get: () => value,
    set(next) {
      value = next;
      try {
        if (next === null) window[area].removeItem(key);
        else window[area].setItem(key, next);
      } catch {}
    },
  };
}

export const chosenLanguage = kept("localStorage", "language");
export const chosenTheme = kept("localStorage", "theme");
export const apiKey = kept("sessionStorage", "key");
