// Storage that outlives sandboxes.
import { get, post, SANDBOXES } from "./api.js";
import { el, link } from "./dom.js";
import { age, bytes, count } from "./format.js";
import { badge, captioned, field, form, heading, outcome, PAGE, table } from "./parts.js";

export const VOLUMES = `${SANDBOXES}/volumes`;

function users({ attachments }) {
  const writer = attachments.find((a) => !a.read_only);
  const readers = attachments.length - (writer ? 1 : 0);
  const reading = readers > 0 && count(readers, "reader");
  return writer ? captioned(link(`sandboxes/${writer.sandbox_id}`, writer.sandbox_name), reading) : reading || "–";
}

export function volumes({ all, refresh }) {
  const list = table(
    "volumes",
    {
      Name: (v) => captioned(link(`volumes/${v.id}`, v.name), v.status_message || v.description),
      Status: (v) => badge(v.status),
      Size: (v) => bytes(v.size_bytes),
      "Used by": users,
      Saved: (v) => (v.saved_at ? `${age(v.saved_at)}, on ${count(v.replicas, "node")}` : "–"),
      User: (v) => v.created_by,
      Created: (v) => el("span.quiet", age(v.created_at)),
    },
    "There are no volumes.",
  );
  const { element: problem, attempt } = outcome(refresh);
  const name = field("Name", { required: true });
  const size = field("Size in GiB", { type: "number", min: 1, required: true });
  const create = form("Create", [name, size], (filled) =>
    attempt(async () => {
      await post(VOLUMES, { name: name.value.trim(), size_bytes: size.valueAsNumber * 2 ** 30 });
      filled.reset();
    }),
  );

  async function load() {
    const page = await get(VOLUMES, { all, page_size: PAGE });
    list.show(page.items, Boolean(page.next_cursor));
  }
  return { content: [heading("Volumes", create), problem, list.element], load };
}
