// E2B's JavaScript SDK and its code interpreter.
import assert from "node:assert/strict";
import { test } from "node:test";

import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { CommandExitError, Sandbox } from "e2b";

// Without it the SDKs would turn to E2B's hosted service.
assert.ok(process.env.E2B_API_URL && process.env.E2B_SANDBOX_URL);
const patient = { timeoutMs: 1_800_000, requestTimeoutMs: 900_000 };

test("commands, files and a watch last through a pause", async (t) => {
  const sandbox = await Sandbox.create({ ...patient, metadata: { from: "js" } });
  t.after(() => sandbox.kill());
  await assert.rejects(sandbox.commands.run("exit 3"), (error) => error instanceof CommandExitError && error.exitCode === 3);

  await sandbox.files.makeDir("work");
  let saw;
  const seen = new Promise((resolve) => (saw = resolve));
  const watch = await sandbox.files.watchDir("work", saw);
  await sandbox.files.write("work/é", "text");
  assert.equal((await seen).name, "é");
  await watch.stop();
  assert.equal(await (await fetch(await sandbox.downloadUrl("work/é"))).text(), "text");

  const waiting = await sandbox.commands.run("read -r name; cat work/$name", { background: true, stdin: true, timeoutMs: 0 });
  await waiting.disconnect();
  await sandbox.pause();
  const [listed] = await Sandbox.list({ query: { metadata: { from: "js" }, state: ["paused"] } }).nextItems();
  const resumed = await Sandbox.connect(listed.sandboxId, patient);
  const again = await resumed.commands.connect(waiting.pid);
  await resumed.commands.sendStdin(waiting.pid, "é\n");
  assert.equal((await again.wait()).stdout, "text");
});

test("code keeps its variables, and plots", async (t) => {
  const sandbox = await Interpreter.create(patient);
  t.after(() => sandbox.kill());
  await sandbox.runCode("heights = [1, 2]");
  const { results } = await sandbox.runCode("import matplotlib.pyplot as plt; plt.bar(['a', 'b'], heights); plt.show()");
  assert.equal(results[0].chart.type, "bar");
  assert.ok(results[0].png);
  assert.equal((await sandbox.runCode("absent")).error.name, "NameError");
});
