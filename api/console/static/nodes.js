// The cluster's machines, with what they have promised and have left.
import { get } from "./api.js";
import { el, update } from "./dom.js";
import { bytes, count } from "./format.js";
import { badge, captioned, figure, heading, meter, table } from "./parts.js";

const answers = (n) => n.status !== "unreachable" && n.status !== "lost";

// What a silent node last said of itself would mislead.
const live = (cell) => (n) => (answers(n) ? cell(n.capacity) : el("span.quiet", "–"));

const role = (n) => (n.leader ? "leader" : n.voter ? "voter" : "follower");

export function nodes() {
  const totals = el("div.figures");
  const list = table(
    "nodes",
    {
      Name: (n) => captioned(el("strong", n.name, el("span.tag", role(n))), n.status_message || `${count(n.vcpus, "processor")}, ${bytes(n.mem_bytes)}`),
      Status: (n) => badge(n.status),
      Machines: live((c) => c.machines),
      "vCPUs promised": live((c) => meter(c.vcpus / c.max_vcpus, c.vcpus, c.max_vcpus)),
      "Memory promised": live((c) => meter(c.mem_bytes / c.max_mem_bytes, bytes(c.mem_bytes), bytes(c.max_mem_bytes))),
      "Free memory": live((c) => bytes(c.free_mem_bytes)),
      "Free disk": live((c) => bytes(c.free_disk_bytes)),
      Runs: (n) => captioned(`${n.vmm} ${n.vmm_version.split(" ")[0]}`, `Warren ${n.version}`),
    },
    "There are no nodes.",
    (n) => n.name,
  );

  async function load() {
    const { items } = await get("v1/nodes");
    list.show(items);
    const sum = (field) => items.filter(answers).reduce((total, n) => total + n.capacity[field], 0);
    update(
      totals,
      figure("Ready", items.filter((n) => n.status === "ready").length, `of ${count(items.length, "node")}`),
      figure("Machines", sum("machines"), "running"),
      figure("Memory", bytes(sum("free_mem_bytes")), "free"),
      figure("Disk", bytes(sum("free_disk_bytes")), "free"),
    );
  }
  return { content: [heading("Nodes"), totals, list.element], load };
}
