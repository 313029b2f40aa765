// The inbox. A card never moves while it is open: new ones go at the end, and decided ones
// stay. Otherwise a guest could time its requests to put one under a click meant for another.
import { get, post } from "./api.js";
import { button, el, say, update } from "./dom.js";
import { source } from "./egress.js";
import { hostPort, moment } from "./format.js";
import { badge, heading, PAGE } from "./parts.js";

/** The oldest come first, since they have waited longest. */
const pending = (all) => get("v1/approvals", { all, status: "pending", sort_order: "asc", page_size: PAGE });

// Text is no measure of how much is shown, since a stray byte becomes a character of three. So the size is always given.
function bodyCaption(a) {
  if (a.body_bytes < 0) return "Its body may be of any size, and is not shown.";
  if (!a.tool) return `Its body has ${a.body_bytes} bytes, and begins`;
  const cut = new TextEncoder().encode(a.body ?? "").length < a.body_bytes;
  return `Its arguments have ${a.body_bytes} bytes${cut ? ", and only some are shown" : ""}`;
}

function request(a) {
  if (a.tool && !a.method) return ["asks to call ", el("code.target", a.tool)];
  // The host is what gets dialled, whatever the URL says.
  const verb = a.method ? "asks to send a request to " : `asks for a ${a.protocol.toUpperCase()} connection to `;
  return [verb, el("code.target", hostPort(a.host, a.port))];
}

function card(a, me) {
  const outcome = el("span.outcome");
  const always = a.tool && !a.method ? "this tool" : "this host";
  const buttons = [
    button("button.primary", "Approve once", () => decide("approve", "once")),
    button("button", `Always allow ${always}`, () => decide("approve", "always")),
    button("button.danger", "Deny", () => decide("deny", "once")),
    button("button.danger", "Always deny", () => decide("deny", "always")),
  ];
  const element = el(
    "article.card.approval",
    el("div.asked", el("div", el("strong", source(a)), " ", request(a)), el("span.quiet", `${a.user} · ${moment(a.created_at)}`)),
    !!a.method && el("pre", `${a.method} ${a.url}`),
    !!a.body_bytes && el("div.label", bodyCaption(a)),
    !!a.body && el("pre", a.body),
    el("div.actions", buttons, outcome),
  );
  let open = true;
  const disable = (disabled) => buttons.forEach((b) => (b.disabled = disabled));

  function settle(...words) {
    open = false;
    disable(true);
    update(outcome, ...words);
  }

  async function decide(verb, scope) {
    settle("Deciding…");
    try {
      const decided = await post(`v1/approvals/${encodeURIComponent(a.id)}/${verb}`, { scope, if_pending: true });
      settle(badge(decided.status), ` ${decided.scope}`);
    } catch (error) {
      open = true;
      disable(false);
      update(outcome, error.message);
    }
  }
  if (me.no_approve) settle("This key may not decide.");
  return { element, withdraw: () => open && settle("It was decided elsewhere, or is gone.") };
}

export function approvals({ me, all }) {
  const inbox = el("div.inbox");
  const note = el("p.card.empty", "Loading…");
  const cards = new Map();

  async function load() {
    const page = await pending(all);
    for (const a of page.items.filter(({ id }) => !cards.has(id))) {
      cards.set(a.id, card(a, me));
      inbox.append(cards.get(a.id).element);
    }
    const waiting = new Set(page.items.map(({ id }) => id));
    for (const [id, shown] of cards) if (!waiting.has(id)) shown.withdraw();
    say(note, waiting.size === 0 ? "Nothing waits for a decision." : page.next_cursor && "More will come as these are decided.");
  }
  return { content: [heading("Approvals"), inbox, note], load };
}
