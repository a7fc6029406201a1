// Builds the site in this folder with Vite, and renders its first page in Node.
import { writeFile } from "node:fs/promises";
import { build } from "vite";

// Only development builds mount twice under Strict Mode, and report every hydration mismatch.
process.env.NODE_ENV = "development";

function bundle(input, options) {
  const rollupOptions = { input, output: { entryFileNames: "[name].js" }, treeshake: false };
  return build({ logLevel: "error", build: { minify: false, rollupOptions, ...options } });
}

// The package stays outside the server's bundle, so Node itself imports it.
await bundle("server.ts", { ssr: true, outDir: "ssr" });
await bundle("client.ts");

const { render } = await import("./ssr/server.js");
const start = '<!doctype html><meta charset="utf-8"><script type="module" src="client.js"></script>';
await writeFile("dist/index.html", `${start}<div id="app">${await render()}</div>`);
await writeFile("dist/empty.html", `${start}<div id="app"></div>`);
