// What sandboxes can start from.
import { get, SANDBOXES } from "./api.js";
import { el } from "./dom.js";
import { age, bytes } from "./format.js";
import { badge, captioned, heading, PAGE, table } from "./parts.js";

function copies(s) {
  if (s.status !== "ready") return "–";
  return s.replicated ? s.replicas : el("span.badge.warn", `only ${s.replicas}`);
}

export function snapshots({ all }) {
  const list = table(
    "snapshots",
    {
      Name: (s) => captioned(el("strong", s.name, (s.tags ?? []).map((tag) => el("span.tag", tag))), s.status_message || s.description),
      Status: (s) => badge(s.status),
      From: (s) => (s.source_sandbox_id ? "A sandbox" : s.docker_image ? el("code", s.docker_image) : "–"),
      Disk: (s) => bytes(s.fs_used_bytes),
      Memory: (s) => (s.memory_snapshot_size_bytes ? bytes(s.memory_snapshot_size_bytes) : "–"),
      Copies: copies,
      User: (s) => [s.created_by, s.shared && el("span.tag", "shared")],
      Created: (s) => el("span.quiet", age(s.created_at)),
    },
    "There are no snapshots. “warren snapshot create” makes one.",
  );

  async function load() {
    const page = await get(`${SANDBOXES}/snapshots`, { all, page_size: PAGE });
    list.show(page.items, Boolean(page.next_cursor));
  }
  return { content: [heading("Snapshots"), list.element], load };
}
