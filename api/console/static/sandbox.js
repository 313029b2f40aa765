// One sandbox: its usage over time, a terminal, and its connections.
import { get, SANDBOXES } from "./api.js";
import { el, link, say, update } from "./dom.js";
import { eventFeed } from "./egress.js";
import { age, bytes, count } from "./format.js";
import { badge, figure } from "./parts.js";
import { terminal } from "./terminal.js";
import { percent, sampler, statusOf } from "./usage.js";

const SAMPLES = 30;

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Draws fractions of a limit, with the newest on the right. */
function chart(fractions) {
  const last = fractions.length - 1;
  const line = last < 1 ? "" : fractions.map((value, i) => `${(i / last).toFixed(3)},${(1 - Math.min(value, 1)).toFixed(3)}`).join(" ");
  return svg(
    "svg",
    { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true },
    svg("polygon", { points: `0,1 ${line} 1,1` }),
    svg("polyline", { points: line }),
  );
}

function charts(history) {
  const u = history.at(-1);
  if (!u) return [];
  const loads = history.filter((h) => h.cpus !== undefined).map((h) => h.cpus / h.vcpus);
  return [
    figure("CPU", percent(u.cpus), `of ${count(u.vcpus, "vCPU")}`, chart(loads)),
    figure("Memory", bytes(u.mem_used_bytes), `of ${bytes(u.mem_bytes)}`, chart(history.map((h) => h.mem_used_bytes / h.mem_bytes))),
    figure("Disk", bytes(u.fs_used_bytes), `of ${bytes(u.fs_capacity_bytes)}`, chart(history.map((h) => h.fs_used_bytes / h.fs_capacity_bytes))),
  ];
}

export function sandbox({ me, id, signal }) {
  const all = me.role === "admin";
  const title = el("h1");
  const facts = el("div.controls.quiet");
  const message = Object.assign(el("p.notice.warn"), { hidden: true });
  const figures = el("div.figures");
  const shell = terminal(id, signal);
  const feed = eventFeed({ all, sandbox: id, type: "connection" }, 20);
  const connections = el("section", el("h2", "Latest connections"), feed.element);
  let history = [];
  let measure;

  async function load() {
    const sb = await get(`${SANDBOXES}/boxes/${id}`);
    const usable = sb.created_by === me.user || Boolean(sb.shared_with?.includes(me.user));
    measure ??= sampler(!usable);
    const [usage] = await Promise.all([measure(), feed.load()]);
    update(title, link("sandboxes", "Sandboxes"), el("span.quiet", "/"), el("span.name", sb.name), badge(statusOf(sb)));
    update(facts, `Made by ${sb.created_by} ${age(sb.created_at)}, on ${sb.node}`);
    say(message, sb.status_message);
    history = usage.byID.has(id) ? [...history, usage.byID.get(id)].slice(-SAMPLES) : [];
    update(figures, charts(history));
    shell.allow(usable);
    // Events are their owner's, even if the sandbox is shared.
    connections.hidden = !all && sb.created_by !== me.user;
  }
  return { content: [el("header", title, facts), message, figures, shell.element, connections], load };
}
