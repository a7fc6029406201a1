import { writeFile } from "node:fs/promises";
import { promisify } from "node:util";
import webpack from "webpack";

const stats = await promisify(webpack)({
  mode: "production",
  entry: "./client.js",
  optimization: { minimize: false },
});
if (stats.hasErrors() || stats.hasWarnings()) throw Error(stats.toString());
await writeFile("dist/index.html", '<!doctype html><script defer src="main.js"></script>');
