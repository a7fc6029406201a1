import { flushSync } from "react-dom";
import { createRoot, hydrateRoot, type Root } from "react-dom/client";
import { app } from "./App";
import { probe, type Call } from "./Probe";

const container = document.getElementById("app")!;
let root: Root | undefined;

Object.assign(window, {
  hydrate: () => void hydrateRoot(container, app),
  show: (...calls: Call[]) => flushSync(() => (root ??= createRoot(container)).render(probe(calls))),
});
