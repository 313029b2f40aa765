// Runs the cells of a JavaScript or TypeScript kernel. warren_relay.py says how it is given them.
"use strict";
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const { Session } = require("node:inspector/promises");
const Module = require("node:module");
const net = require("node:net");
const readline = require("node:readline");
const util = require("node:util");
const acorn = require("acorn");

const [language, orders, answers] = process.argv.slice(2);
const session = new Session();
session.connect();

// Modules are looked for from the working directory.
const here = new Module("cell");
here._compile("module.exports = (specifier, options) => import(specifier, options)", `${process.cwd()}/cell.js`);
globalThis.require = Module.createRequire(`${process.cwd()}/`);
globalThis.__warren = {
  value: undefined,
  async import(specifier, options) {
    try {
      return await here.exports(specifier, options);
    } catch (error) {
      if (!["ERR_MODULE_NOT_FOUND", "ERR_UNSUPPORTED_DIR_IMPORT"].includes(error.code)) throw error;
      // Only require finds global packages, and a file without its extension.
      return import(require("node:url").pathToFileURL(globalThis.require.resolve(specifier)), options);
    }
  },
};

// As in a notebook, these end no more than the cell.
for (const event of ["uncaughtException", "unhandledRejection"]) {
  process.on(event, (error) => console.error(error));
}
let interrupt = () => {};
process.on("SIGINT", () => interrupt());

function withoutTypes(code) {
  const options = ["--loader=ts", "--log-level=error", '--tsconfig-raw={"compilerOptions":{"verbatimModuleSyntax":true}}'];
  try {
    return execFileSync("esbuild", options, { input: code, encoding: "utf8", stdio: "pipe", maxBuffer: Infinity });
  } catch (error) {
    throw new SyntaxError(error.stderr || error.message);
  }
}

// A cell is a script, so each import declaration becomes one of variables.
function withoutImports(code) {
  let program;
  try {
    program = acorn.parse(code, { ecmaVersion: "latest", sourceType: "module" });
  } catch {
    return code;
  }
  for (const node of program.body.filter(({ type }) => type === "ImportDeclaration").reverse()) {
    const module = `await __warren.import(${node.source.raw})`;
    const bindings = node.specifiers.map(({ type, local, imported }) => {
      const name = type === "ImportDefaultSpecifier" ? "default" : (imported?.name ?? imported?.value);
      return `var ${local.name} = (${module})${name === undefined ? "" : `[${JSON.stringify(name)}]`};`;
    });
    code = code.slice(0, node.start) + (bindings.join(" ") || `void ${module};`) + code.slice(node.end);
  }
  return code;
}

// The inspector has no loader for a call of import.
function withoutImportCalls(code) {
  const tokens = [];
  try {
    acorn.parse(code, { ecmaVersion: "latest", allowAwaitOutsideFunction: true, onToken: tokens });
  } catch {
    return code;
  }
  const { _import, parenL, dot } = acorn.tokTypes;
  const calls = tokens.filter(({ type }, i) => type === _import && tokens[i + 1].type === parenL && tokens[i - 1]?.type !== dot);
  return calls.reduceRight((text, { start }) => `${text.slice(0, start)}__warren.${text.slice(start)}`, code);
}

// The inspector's mode for consoles allows a top-level await, and a name that is declared again.
async function evaluate(expression) {
  const objectGroup = "cell";
  const { result, exceptionDetails } = await session.post("Runtime.evaluate", { expression, replMode: true, objectGroup });
  const holder = await session.post("Runtime.evaluate", { expression: "__warren", objectGroup });
  const { objectId, value, unserializableValue } = exceptionDetails?.exception ?? result;
  await session.post("Runtime.callFunctionOn", {
    objectId: holder.result.objectId,
    functionDeclaration: "function (value) { this.value = value; }",
    arguments: [{ objectId, value, unserializableValue }],
  });
  await session.post("Runtime.releaseObjectGroup", { objectGroup });
  if (exceptionDetails) throw globalThis.__warren.value;
  return globalThis.__warren.value;
}

async function run({ code, lasting, passing }) {
  Object.assign(process.env, lasting);
  const before = Object.keys(passing).map((name) => [name, process.env[name]]);
  Object.assign(process.env, passing);
  try {
    const interrupted = new Promise((_, reject) => (interrupt = () => reject(new Error("interrupted"))));
    const script = withoutImportCalls(withoutImports(language === "typescript" ? withoutTypes(code) : code));
    const value = await Promise.race([interrupted, evaluate(script)]);
    return value === undefined ? {} : { data: { "text/plain": typeof value === "string" ? value : util.inspect(value) } };
  } catch (error) {
    return { error: { ename: String(error?.name ?? "Error"), evalue: String(error?.message ?? error), traceback: [String(error?.stack ?? "")] } };
  } finally {
    interrupt = () => {};
    for (const [name, value] of before) {
      delete process.env[name];
      if (value !== undefined) process.env[name] = value;
    }
  }
}

async function main() {
  for await (const path of readline.createInterface({ input: new net.Socket({ fd: Number(orders), writable: false }) })) {
    const answer = await run(JSON.parse(fs.readFileSync(path, "utf8")));
    await Promise.all([process.stdout, process.stderr].map((stream) => new Promise((done) => stream.write("", done))));
    fs.writeFileSync(Number(answers), `${JSON.stringify(answer)}\n`);
  }
  process.exit();
}

main();
