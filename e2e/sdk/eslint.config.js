import js from "@eslint/js";
import globals from "globals";

const always = ["atob", "btoa", "console", "ToolError", "tools"];
const given = (...names) => ({ globals: Object.fromEntries([...always, ...names].map((name) => [name, "readonly"])) });

export default [
  js.configs.recommended,
  { files: ["*.js", "*.mjs"], languageOptions: { globals: globals.node } },
  { files: ["guest/jupyter/server/*.js"], languageOptions: { globals: globals.node, sourceType: "commonjs" } },
  { files: ["api/console/static/*.js"], languageOptions: { globals: globals.browser } },
  // Those in other directories run in interpreters, and have nothing of Node's.
  { files: ["control/script/*.js"], languageOptions: given() },
  { files: ["examples/interpreter/*.js"], languageOptions: given("sandbox", "fetch", "input") },
];
