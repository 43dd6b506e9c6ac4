import { createRequire } from "node:module";

// `make lint` installs the linters there, which keeps node_modules out of the source tree.
const require = createRequire(new URL(".peers/lint-node/", import.meta.url));
const js = require("@eslint/js");
const globals = require("globals");

export default [
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-unused-vars": ["error", { argsIgnorePattern: "^_" }] } },
  { ignores: ["dispatcher/**"], languageOptions: { globals: globals.node } },
  { files: ["dispatcher/**/*.{js,mjs}"], languageOptions: { globals: globals.browser } },
];
