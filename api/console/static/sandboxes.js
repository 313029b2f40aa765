// The list of sandboxes, with what each takes of its host.
import { get, SANDBOXES } from "./api.js";
import { el, link, say, update } from "./dom.js";
import { age, bytes, count } from "./format.js";
import { badge, captioned, figure, heading, meter, PAGE, table } from "./parts.js";
import { percent, sampler, statusOf } from "./usage.js";

const none = () => el("span.quiet", "–");

export function sandboxes({ all, refresh }) {
  const measure = sampler(all);
  const search = Object.assign(el("input"), { type: "search", placeholder: "Filter by name", ariaLabel: "Filter by name", oninput: refresh });
  const totals = el("div.figures");
  const warning = Object.assign(el("p.notice.warn"), { hidden: true });
  const list = table(
    "sandboxes",
    {
      Name: (sb) => captioned(link(`sandboxes/${sb.id}`, sb.name), sb.status_message),
      Status: (sb) => badge(statusOf(sb)),
      CPU: ({ usage: u }) => (u ? meter((u.cpus ?? 0) / u.vcpus, percent(u.cpus), count(u.vcpus, "vCPU")) : none()),
      Memory: ({ usage: u }) => (u ? meter(u.mem_used_bytes / u.mem_bytes, bytes(u.mem_used_bytes), bytes(u.mem_bytes)) : none()),
      Disk: ({ usage: u }) => (u ? meter(u.fs_used_bytes / u.fs_capacity_bytes, bytes(u.fs_used_bytes), bytes(u.fs_capacity_bytes)) : none()),
      User: (sb) => sb.created_by,
      Node: (sb) => sb.node,
      Created: (sb) => el("span.quiet", age(sb.created_at)),
    },
    "There are no sandboxes to show. “warren run” makes one.",
  );

  async function load() {
    const query = { name_contains: search.value, page_size: PAGE };
    const [usage, ...pages] = await Promise.all([
      measure(),
      get(`${SANDBOXES}/boxes`, { ...query, all }),
      ...(all ? [] : [get(`${SANDBOXES}/boxes`, { ...query, shared: true })]),
    ]);
    const items = pages.flatMap((page) => page.items).map((sb) => ({ ...sb, usage: usage.byID.get(sb.id) }));
    list.show(items, pages.some((page) => page.next_cursor));
    const sum = (field) => [...usage.byID.values()].reduce((total, u) => total + (u[field] ?? 0), 0);
    update(
      totals,
      figure("Running", usage.byID.size, usage.byID.size === 1 ? "sandbox" : "sandboxes"),
      figure("CPU", sum("cpus").toFixed(2), `of ${count(sum("vcpus"), "vCPU")}`),
      figure("Memory", bytes(sum("mem_used_bytes")), `of ${bytes(sum("mem_bytes"))}`),
      figure("Disk", bytes(sum("fs_used_bytes")), `of ${bytes(sum("fs_capacity_bytes"))}`),
    );
    say(warning, usage.missing.length > 0 && `There is no usage from nodes that don't answer: ${usage.missing.join(", ")}.`);
  }
  return { content: [heading("Sandboxes", search), warning, totals, list.element], load };
}
