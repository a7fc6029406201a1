// Bundles src/ into the one file that the server serves, with its types beside it:
// node build.js OUTPUT.js
import { copyFile, readFile, writeFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { build, transformSync } from "esbuild";
import { minify } from "terser";

const target = ["chrome91", "firefox90", "safari15"];

// Properties that only the client itself reads, and which may therefore get short names. None may
// be a name of the API, of the protocol, or of a browser's feature that the client uses.
const INTERNAL = `
  action continues endDoubt expires isAskedOften isFollowingTab isMildDoubt isRefused
  lastSender read renewLater
  reportLost rest time value write
  additions additionsToSend answers askIfWanted awaitsOwnState away belongTo blank busy catchUp
  conceal connection counted covered detach distrust doubt doubtedAt drop emit end event
  exchangePlaces failingSince flush follow group handle handles handOver hangUp hasAdded
  hasFailedSince hasNewToken hear held id identity interrupt isBesideUser isClosed isCrawler
  isDistrusted isEmpty isFresherThan isFrozen isHidden isLive isLoading isNews isOn isOpen
  isPlaying isRemoved isRenewable isSuspended kind label last latest look membersLostAt memory
  methods moment networkChanges news numberFormat onError option options owner ownState parts
  publicState receive receivedAt refuse refusedState release render renew resumptions sayGoodbye
  scope settle source startedAt stateToSend subscribe subscription tabs take tell timer
  timerInterval toSend turn unsendView update version viewSentBy window withdrawPlaces
`;

// Styles are strings in the modules, so that the modules also run without a bundler.
const minifyStyles = {
  name: "minify-styles",
  setup(bundler) {
    const shorten = (_, css) => {
      const { code } = transformSync(css, { loader: "css", minify: true, target });
      return JSON.stringify(code.trim().replaceAll(", ", ","));
    };
    bundler.onLoad({ filter: /\.js$/ }, async ({ path }) => ({
      contents: (await readFile(path, "utf8")).replace(/\/\* css \*\/ `([^`]*)`/g, shorten),
    }));
  },
};

const bundle = await build({
  entryPoints: [fileURLToPath(new URL("src/index.js", import.meta.url))],
  bundle: true,
  format: "esm",
  minifySyntax: true,
  plugins: [minifyStyles],
  target,
  write: false,
});

// While constants still have their long names, Terser puts their values in, which compress better.
const inlined = await minify(bundle.outputFiles[0].text, {
  module: true,
  compress: { defaults: false, evaluate: true, reduce_vars: true, unused: true },
  mangle: false,
});
const minified = transformSync(inlined.code, { format: "esm", minify: true, target }).code;

// Short names of a few common letters are longer than Terser's own, and compress better. With no
// `d` among them, none is an element's `id`.
const LETTERS = "etnrsioalucfh";
const nthName = (n) =>
  LETTERS[n % LETTERS.length] +
  (n < LETTERS.length ? "" : nthName(Math.floor(n / LETTERS.length) - 1));
const names = { nth_identifier: { get: nthName } };

// Terser makes esbuild's result about a twentieth smaller.
const regex = RegExp(`^(${INTERNAL.trim().split(/\s+/).join("|")})$`);
const { code } = await minify(minified, {
  module: true,
  ecma: 2021,
  compress: {
    passes: 3,
    hoist_funs: true,
    pure_getters: true,
    unsafe: true,
    unsafe_arrows: true,
    unsafe_methods: true,
  },
  mangle: { ...names, properties: { ...names, regex, builtins: true } },
});
const output = process.argv[2];
await writeFile(output, `${code}\n`);
await copyFile(new URL("types/presence.d.ts", import.meta.url), output.replace(/(\.js)?$/, ".d.ts"));
