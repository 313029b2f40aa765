// What sandboxes and interpreters have reached, or tried to.
import { get } from "./api.js";
import { el, fill, link } from "./dom.js";
import { bytes, hostPort, moment } from "./format.js";
import { badge, heading, table } from "./parts.js";

const KINDS = { connection: "All connections", "connection.refused": "Refused", "connection.failed": "Failed", credential: "Credentials added" };

/** Names the sandbox or interpreter of an event or an approval. */
export const source = (item) => (item.sandbox_id ? link(`sandboxes/${item.sandbox_id}`, item.sandbox_name) : `${item.interpreter_name ?? ""} (interpreter)`);

function details(e) {
  const traffic = (e.bytes_sent || e.bytes_received) && `${bytes(e.bytes_sent ?? 0)} sent, ${bytes(e.bytes_received ?? 0)} received`;
  return [e.address, traffic, e.rule && `rule: ${e.rule}`, e.secrets?.join(", "), e.message].filter(Boolean).join(" · ");
}

/** A table of the newest events that match a query. */
export function eventFeed(query, most) {
  const list = table(
    "events",
    {
      Time: (e) => el("span.quiet", moment(e.time)),
      Event: (e) => badge(e.type.split(".")[1]),
      ...(query.sandbox ? {} : { From: source, User: (e) => e.user }),
      To: (e) => el("code", e.method && `${e.method} `, e.host && hostPort(e.host, e.port), e.path),
      Details: (e) => el("span.quiet", details(e)),
    },
    "There are none yet.",
    // An id is too large for a number to hold exactly.
    (e) => `${e.node} ${e.id} ${e.time} ${e.type}`,
  );
  let events = [];
  let cursor;

  async function load() {
    const page = await get("v1/events", { ...query, cursor, page_size: most });
    if (cursor && page.items.length === most) {
      // Following a flood page by page would fall ever further behind.
      [events, cursor] = [[], undefined];
      return load();
    }
    [events, cursor] = [[...page.items.reverse(), ...events].slice(0, most), page.next_cursor];
    list.show(events, events.length === most);
  }
  return { element: list.element, load };
}

export function egress({ all, refresh }) {
  const options = Object.entries(KINDS).map(([value, label]) => Object.assign(el("option", label), { value }));
  const kind = Object.assign(el("select", options), { ariaLabel: "Kind of event" });
  const place = el("div");
  let feed;

  function choose() {
    feed = eventFeed({ all, type: kind.value }, 200);
    fill(place, feed.element);
  }
  kind.onchange = () => {
    choose();
    refresh();
  };
  choose();
  return { content: [heading("Egress", kind), place], load: () => feed.load() };
}
