// The script's side of the bridge; protocol.go has the other. A script that changes the
// built-ins can break this only for itself, because the host checks all that it is told.
(host, lexicals) => {
  "use strict";
  const [LOG, CALL, DONE, FAILED] = [0, 1, 2, 3];
  const { Array, ArrayBuffer, Date, Error, Map, Promise, Proxy, RegExp, Set, String, eval: evaluate } = globalThis;
  const { parse, stringify } = JSON;
  const { create, keys, getOwnPropertyDescriptor } = Object;
  const { defineProperty, deleteProperty, ownKeys } = Reflect;
  const { isError } = Error;
  const define = (object, key, value, enumerable = true) =>
    defineProperty(object, key, { __proto__: null, value, enumerable, writable: true, configurable: true });
  const isList = (value) => value instanceof Set || (ArrayBuffer.isView(value) && "length" in value);

  // Without the replacer, these would throw or become {}.
  const encode = (value) =>
    stringify(value, (_, v) => {
      if (typeof v === "bigint") return String(v);
      if (typeof v !== "object" || v === null) return v;
      if (v instanceof Map) return Object.fromEntries(v);
      if (isList(v)) return [...v];
      return isError(v) ? { name: v.name, message: v.message, ...v } : v;
    }) ?? "null";

  const inspect = (value, within = []) => {
    if (typeof value === "string") return within.length ? stringify(value) : value;
    if (typeof value === "bigint") return `${value}n`;
    if (typeof value === "function") return `[Function ${value.name}]`;
    if (typeof value !== "object" || value === null || value instanceof RegExp || isError(value)) return String(value);
    if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
    if (within.includes(value)) return "[Circular]";
    if (within.length > 8) return "…";
    const inner = (v) => inspect(v, [...within, value]);
    const name = value.constructor?.name;
    const tag = !name || name === "Object" || name === "Array" ? "" : `${name} `;
    if (Array.isArray(value) || isList(value)) return `${tag}[${Array.from(value, inner).join(", ")}]`;
    const entries =
      value instanceof Map
        ? Array.from(value, ([k, v]) => `${inner(k)} => ${inner(v)}`)
        : keys(value).map((k) => `${k}: ${inner(value[k])}`);
    return `${tag}{${entries.join(", ")}}`;
  };
  const log = (...values) => void host(LOG, values.map((v) => inspect(v)).join(" "));
  const assert = (holds, ...values) => (holds ? undefined : log("Assertion failed", ...values));
  const console = { assert };
  for (const name of ["log", "info", "debug", "warn", "error", "dir", "table", "trace", "group", "groupCollapsed"]) console[name] = log;
  for (const name of ["groupEnd", "time", "timeLog", "timeEnd", "count", "countReset", "clear"]) console[name] = () => {};

  class ToolError extends Error {}
  define(ToolError.prototype, "name", "ToolError", false);
  define(globalThis, "ToolError", ToolError, false);

  // The evaluation in progress, or null.
  let current = null;

  const refuse = (call, json) => {
    const { kind, message } = parse(json);
    define(call.error, "message", message, false);
    define(call.error, "kind", kind);
    define(call.error, "tool", call.name);
    call.reject(call.error);
  };
  const tool = (name) => (args) => {
    // An error that is made now knows the caller's line.
    const error = new ToolError();
    return new Promise((resolve, reject) => {
      const call = { name, error, resolve, reject };
      let json;
      try {
        json = encode(args === undefined ? {} : args);
      } catch (cause) {
        return refuse(call, stringify({ kind: "bad_arguments", message: `the arguments of ${name} are not JSON: ${cause}` }));
      }
      const reply = host(CALL, `${name} ${json}`);
      if (reply[0] === "{") refuse(call, reply);
      else current.calls[reply] = call;
    });
  };

  // A name that isn't granted is undefined, so that a script can test for it. The last such is kept, to explain a TypeError.
  const group = (path) =>
    create(
      new Proxy(create(null), {
        get(_, key) {
          if (current && typeof key === "string") current.missed = { name: path + key, stack: new Error().stack };
        },
      }),
    );
  let granted, tools;
  const grant = (names) => {
    granted = names;
    tools = group("");
    for (const name of names ? names.split(" ") : []) {
      const path = name.split(".");
      let parent = tools;
      for (const [i, key] of path.slice(0, -1).entries()) {
        if (!(key in parent)) define(parent, key, group(`${path.slice(0, i + 1).join(".")}.`));
        parent = parent[key];
      }
      define(parent, path.at(-1), tool(name));
    }
  };

  const lineOf = (stack) => /eval-\d+:\d+/.exec(stack)?.[0];
  const describe = (thrown, kind) => {
    try {
      if (!isError(thrown)) return stringify({ kind, message: inspect(thrown) });
      const failure = { kind, name: String(thrown.name), message: String(thrown.message), stack: String(thrown.stack ?? "") };
      const { missed } = current;
      if (thrown instanceof ToolError) failure.kind = String(thrown.kind ?? kind);
      if (missed && /^TypeError: .*(not a function|of undefined)/.test(thrown) && lineOf(missed.stack) === lineOf(failure.stack)) {
        failure.kind = "not_granted";
        failure.message = `tools.${missed.name} is not granted; the tools are: ${granted.replaceAll(" ", ", ") || "none"}`;
      }
      return stringify(failure);
    } catch {
      return `{"kind":"exception","message":"it threw a value that can't be shown"}`;
    }
  };
  const fail = (thrown, kind = "exception") => void host(FAILED, describe(thrown, kind));

  // An evaluation that was given up may still be woken by a later one, which it must not end.
  const watch = async (promise) => {
    const own = current;
    try {
      const value = await (await promise).value;
      if (own === current) host(DONE, encode(value));
    } catch (thrown) {
      if (own === current) fail(thrown);
    }
  };

  // What `let`, `const` and `class` declared become plain globals, so that they can be declared again.
  const begin = () => {
    current = { calls: create(null), unhandled: [], missed: null };
    const names = ownKeys(lexicals);
    for (let i = 0; i < names.length; i++) {
      try {
        if (!define(globalThis, names[i], evaluate(names[i]))) continue;
      } catch {
        // Its declaration never ran.
      }
      deleteProperty(lexicals, names[i]);
    }
    // Nothing else could bring these back.
    define(globalThis, "tools", tools, false);
    define(globalThis, "console", console, false);
  };

  const take = (id) => {
    const call = current.calls[id];
    delete current.calls[id];
    return call;
  };
  const fulfil = (id, json) => {
    const call = take(id);
    try {
      call.resolve(parse(json));
    } catch (thrown) {
      call.reject(thrown);
    }
  };
  const reject = (id, json) => refuse(take(id), json);

  // These two run when the script must not, so they use nothing that it can replace.
  const track = (promise, reason, handled) => {
    for (let i = 0; current && i < 8; i++) {
      const own = getOwnPropertyDescriptor(current.unhandled, i)?.value;
      if (handled ? own?.promise === promise : !own) return void define(current.unhandled, i, handled ? null : { promise, reason });
    }
  };
  const end = () => {
    for (let i = 0; current && i < 8; i++) {
      const own = getOwnPropertyDescriptor(current.unhandled, i)?.value;
      const text = isError(own?.reason) ? getOwnPropertyDescriptor(own.reason, "message")?.value : own?.reason;
      if (own) host(LOG, `Unhandled rejection: ${typeof text === "string" ? text : typeof own.reason}`);
    }
    current = null;
  };

  grant("");
  const requests = [grant, begin, watch, fail, fulfil, reject, track, end];
  return (request, a, b, c) => void requests[request](a, b, c);
};
