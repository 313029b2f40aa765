// The official TypeScript client of MCP, unmodified, against a node over one transport.
import assert from "node:assert/strict";
import { after, test } from "node:test";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const { LANGSMITH_ENDPOINT: endpoint, LANGSMITH_API_KEY: key, TEST_TRANSPORT, TEST_WARREN } = process.env;
const headers = { Authorization: `Bearer ${key}` };
const pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
// A loaded machine that emulates its guests can take longer than the client's minute.
const patient = { timeout: 300_000 };

async function connect() {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(
    TEST_TRANSPORT === "stdio"
      ? new StdioClientTransport({ command: TEST_WARREN, args: ["mcp"], env: { WARREN_ENDPOINT: endpoint, WARREN_API_KEY: key } })
      : new StreamableHTTPClientTransport(new URL("/mcp", endpoint), { requestInit: { headers } }),
  );
  return client;
}

const client = await connect();
after(() => client.close());

async function call(name, args, isError = false) {
  const result = await client.callTool({ name, arguments: args }, undefined, patient);
  const text = result.content.map((block) => block.text ?? `<${block.mimeType} ${block.data}>`).join("\n");
  assert.equal(result.isError ?? false, isError, text);
  return text;
}
const refused = (name, args) => call(name, args, true);
const sandbox = "box";
const run = (command, where = sandbox) => call("run_command", { sandbox: where, command });

test("the tools are listed, and a sandbox is made from a listed snapshot", async () => {
  assert.ok((await client.listTools()).tools.some((tool) => tool.name === "run_command"));
  assert.match(client.getInstructions(), /can't approve/);
  const [snapshot] = (await call("list_snapshots", {})).match(/^system\/default\S*/m);
  assert.match(await call("create_sandbox", { name: sandbox, snapshot }), /^box: ready/);
});

test("a command gives its exit code and both streams", async () => {
  assert.equal(await run("cat; echo é; echo err >&2; exit 3"), "Exit code 3\n--- stdout ---\né\n\n--- stderr ---\nerr\n");
  assert.match(await refused("run_command", { sandbox, command: "sleep 600", timeout_seconds: 1 }), /killed at its timeout of 1 s/);
  assert.match(await refused("run_command", { sandbox: "absent", command: "true" }), /no sandbox "absent"/);
});

test("long output is cut, and the rest can be read", async () => {
  const shown = await run("seq 12000");
  assert.ok(shown.length < 17_000 && shown.includes("\n1\n2\n") && shown.endsWith("\n12000\n"));
  const [path] = shown.match(/\/tmp\/\S+/);
  const [first, offset] = (await call("read_file", { sandbox, path })).split(/\n\[.*offset (\d+)\.\]$/);
  const rest = await call("read_file", { sandbox, path, offset: Number(offset) });
  assert.equal(first + rest, Array.from({ length: 12000 }, (_, i) => `${i + 1}\n`).join(""));
  assert.match(await refused("read_file", { sandbox, path, offset: 1e6 }), /the file has 60894 bytes/);
});

test("text and images round trip", async () => {
  await call("write_file", { sandbox, path: "/srv/www/a b.txt", content: "$é'\n" });
  assert.equal(await call("read_file", { sandbox, path: "/srv/www/a b.txt" }), "$é'\n");
  await call("write_file", { sandbox, path: "/srv/pixel", content: pixel, encoding: "base64" });
  assert.ok((await call("read_file", { sandbox, path: "/srv/pixel" })).endsWith(`<image/png ${pixel}>`));
  assert.match(await refused("read_file", { sandbox, path: "/srv" }), /is a directory/);
});

test("a client that leaves takes its command with it", async () => {
  const other = await connect();
  const left = other.callTool({ name: "run_command", arguments: { sandbox, command: "echo $$ >/srv/pid; exec sleep 600" } }, undefined, patient);
  await run("until [ -s /srv/pid ]; do sleep 0.1; done");
  await Promise.all([assert.rejects(left), other.close()]);
  assert.equal(await run("while [ -e /proc/$(</srv/pid) ]; do sleep 0.1; done"), "Exit code 0");
});

test("a background server lives on in a fork, through a pause, and at its URL", async () => {
  // Perl starts quickly even under emulation, and this returns only once it listens.
  const server = String.raw`
    use Socket;
    socket(S, PF_INET, SOCK_STREAM, 0) && bind(S, sockaddr_in(8000, INADDR_LOOPBACK)) && listen(S, 8) or die;
    exit if fork;
    while (accept(C, S)) { while (<C>) { last if /^\r$/ } print C "HTTP/1.0 200 OK\r\n\r\nhello"; close C }`;
  assert.equal(await run(`perl -e '${server}' >/tmp/log 2>&1`), "Exit code 0");
  const [fork] = (await call("fork_sandbox", { sandbox })).split(":");
  await call("delete_sandbox", { sandbox });
  await call("pause_sandbox", { sandbox: fork });
  assert.match(await call("list_sandboxes", {}), new RegExp(`^${fork}: paused.*\n$`));
  const [, url, header, token] = (await call("create_service_url", { sandbox: fork, port: 8000 })).match(/program: (\S+) with the header (\S+): (\S+)/);
  assert.equal(await (await fetch(url, { headers: { [header]: token } })).text(), "hello");
  await call("delete_sandbox", { sandbox: fork });
});

test("scripts run, keep variables under a name, and are granted nothing", async () => {
  assert.equal(await call("run_javascript", { code: "console.log(typeof fetch, typeof sandbox); 6 * 7" }), "42\n--- console ---\nundefined undefined\n");
  assert.match(await call("run_javascript", { code: "const n = 2; typeof fetch", interpreter: "notes" }), /^"undefined"\n.*a new one/);
  assert.match(await refused("run_javascript", { code: "\nthrow Error(n)", interpreter: "notes" }), /line 2: Error: 2/);
});

test("a held call waits for a person", async () => {
  const interpreter = "guarded";
  const asPerson = async (path, body) => {
    const response = await fetch(new URL(path, endpoint), { method: "POST", headers, body: JSON.stringify(body) });
    assert.ok(response.ok, await response.text());
  };
  assert.match(await refused("describe_interpreter", { interpreter: "guard" }), /you have .*guarded/);
  assert.match(await call("describe_interpreter", { interpreter }), /publish/);
  const [, approval] = (await call("run_javascript", { interpreter, code: "await tools.publish({})" })).match(/^approval (\S+): publish/m);
  assert.match(await refused("run_javascript", { interpreter, code: "1" }), /still waits.*ask the user/);
  await asPerson(`/v1/approvals/${approval}/approve`, {});
  assert.match(await call("wait_for_javascript", { interpreter }), /owner to answer.*\npublish/);
  await asPerson(`/v1/interpreters/${interpreter}/resume`, { results: [{ id: "call-1", value: "published" }] });
  assert.equal(await call("wait_for_javascript", { interpreter }), '"published"');
});
