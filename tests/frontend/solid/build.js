import { writeFile } from "node:fs/promises";
import { build } from "vite";
import solid from "vite-plugin-solid";

const rollupOptions = { input: "client.jsx", output: { entryFileNames: "[name].js" } };
await build({ logLevel: "error", plugins: [solid()], build: { minify: false, rollupOptions } });
await writeFile("dist/index.html", '<!doctype html><script type="module" src="client.js"></script>');
