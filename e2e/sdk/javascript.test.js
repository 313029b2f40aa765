// The official JavaScript SDK, unmodified, against a node.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";

import { SandboxClient } from "langsmith/sandbox";

const { env } = process;
const client = new SandboxClient();
const sb = await client.createSandbox({ name: "js" });

test("run gives both streams and the exit code", async () => {
  const result = await sb.run("echo $A; pwd >&2; exit 3", { env: { A: "é" }, cwd: "/tmp" });
  assert.deepEqual([result.stdout, result.stderr, result.exit_code], ["é\n", "/tmp\n", 3]);
});

test("a command that reads stdin gets EOF", async () => {
  assert.equal((await sb.run("cat; echo done")).stdout, "done\n");
});

test("files round trip, and are found", async () => {
  const data = randomBytes(1 << 20);
  await sb.write("/srv/blob", data);
  await sb.write("/srv/notes.txt", "one\ntwo\n");
  assert.ok(data.equals(await sb.read("/srv/blob")));
  assert.ok(data.subarray(10, 20).equals((await sb.readRange("/srv/blob", { start: 10, end: 19 })).content));
  assert.equal((await sb.stat("/srv/blob")).size_bytes, data.length);
  assert.deepEqual((await sb.glob("*.txt", "/srv")).matches.map((m) => m.path), ["/srv/notes.txt"]);
  assert.deepEqual((await sb.grep("two", "/srv")).matches, [{ path: "/srv/notes.txt", line: 2, text: "two" }]);
  await assert.rejects(sb.read("/absent"), { name: "LangSmithResourceNotFoundError" });
});

test("a result or an error names what ended the command", async () => {
  const small = await client.createSandbox({ memBytes: 128 << 20 });
  try {
    const result = await small.run("exec tail /dev/zero");
    assert.equal(result.exit_code, 137);
    assert.match(result.stderr, /ran out of memory/);
    await assert.rejects(small.run("sleep 1; echo c >/proc/sysrq-trigger"), /Kernel panic/);
  } finally {
    await small.delete();
  }
});

if (env.TEST_WS === "without") {
  test("streaming needs ws, which shows that the rest ran over HTTP", () =>
    assert.rejects(sb.run("true", { wait: false }), /ws/));

  test("a timeout is exit code 124", async () => {
    const result = await sb.run("sleep 600", { timeout: 1 });
    assert.equal(result.exit_code, 124);
    assert.match(result.stderr, /timed out/);
  });
} else {
  test("a timeout rejects", () => assert.rejects(sb.run("sleep 600", { timeout: 1 }), /timed out/));

  test("stdin, streaming and replay", async () => {
    const handle = await sb.run("tr a-z A-Z", { wait: false, closeInput: false });
    handle.sendInput("quiet\n");
    handle.closeInput();
    assert.equal((await handle.result).stdout, "QUIET\n");
    const again = await sb.reconnect(handle.commandId, { stdoutOffset: 2 });
    assert.equal((await again.result).stdout, "IET\n");
  });

  test("kill gives an exit code", async () => {
    const handle = await sb.run("sleep 600", { wait: false });
    handle.kill();
    assert.equal((await handle.result).exit_code, 137);
  });

  test("a request wakes a stopped sandbox", async () => {
    await sb.stop();
    assert.equal((await client.getSandboxStatus("js")).status, "stopped");
    assert.equal((await sb.run("cat /srv/notes.txt")).stdout, "one\ntwo\n");
  });

  test("a capture of the sandbox", async () => {
    const snapshot = await client.captureSnapshot("js", "from-js");
    assert.deepEqual([snapshot.status, snapshot.source_sandbox_id], ["ready", sb.id]);
    await client.deleteSnapshot(snapshot.id);
  });

  test("a snapshot from a private registry", async () => {
    const login = { username: env.TEST_USERNAME, password: env.TEST_PASSWORD };
    const registry = await client.registries.create({ name: "work", url: env.TEST_REGISTRY, ...login });
    const snapshot = await client.createSnapshot("tool", env.TEST_IMAGE, 2 ** 30, { registryId: registry.id, timeout: 600 });
    const made = await client.createSandbox(snapshot.id);
    assert.equal((await made.run("echo $FROM_IMAGE")).stdout, "yes\n");
    await made.delete();
    await client.deleteSnapshot(snapshot.id);
  });
}

test("rename, list and delete", async () => {
  await client.updateSandbox("js", "renamed");
  assert.deepEqual((await client.listSandboxes()).map((s) => s.name), ["renamed"]);
  await client.deleteSandbox("renamed");
  await assert.rejects(client.getSandbox("renamed"), { name: "LangSmithResourceNotFoundError" });
});
