// Signing in, and showing the view that the address names. A view is a function
// that returns {content, load}, and load is called for as long as it is shown.
import { dropKey, get, hasKey, keepKey, replies, whoHas } from "./api.js";
import { approvals } from "./approvals.js";
import { el, fill, say } from "./dom.js";
import { egress } from "./egress.js";
import { nodes } from "./nodes.js";
import { sandbox } from "./sandbox.js";
import { sandboxes } from "./sandboxes.js";
import { snapshots } from "./snapshots.js";
import { volume } from "./volume.js";
import { volumes } from "./volumes.js";

const VIEWS = new Map(Object.entries({ sandboxes, approvals, egress, snapshots, volumes, nodes }));
// The views of one item, by its list's.
const ITEM_VIEWS = new Map(Object.entries({ sandboxes: sandbox, volumes: volume }));
const INTERVAL = 2000;
const BADGE_MOST = 99;

const part = (id) => document.getElementById(id);

let me = null;
let shown = new AbortController();

/** Calls load again and again, one at a time and only while the tab is in sight. It returns what hurries the next. */
function poll(load, signal) {
  let hurried = false;
  let wake = () => {};
  (async () => {
    while (!signal.aborted) {
      hurried = false;
      const problem = document.hidden ? null : await load().then(() => null, (error) => error.message);
      if (signal.aborted) return;
      say(part("problem"), problem);
      if (hurried) continue;
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, INTERVAL);
      });
    }
  })();
  return () => {
    hurried = true;
    wake();
  };
}

async function countWaiting(all) {
  const page = await get("v1/approvals", { all, status: "pending", page_size: BADGE_MOST });
  say(part("waiting"), page.items.length > 0 && `${page.items.length}${page.next_cursor ? "+" : ""}`);
}

function route() {
  shown.abort();
  if (!me) return;
  shown = new AbortController();
  const { signal } = shown;
  const [, asked, id] = location.hash.match(/^#\/(\w+)(?:\/([0-9a-f-]{36}))?$/) ?? [];
  const name = VIEWS.has(asked) ? asked : "sandboxes";
  for (const a of document.querySelectorAll("nav a")) a.ariaCurrent = a.hash === `#/${name}` ? "page" : null;

  const all = me.role === "admin" && part("all").checked;
  const view = ((id && ITEM_VIEWS.get(name)) || VIEWS.get(name))({ me, all, id, signal, refresh: () => hurry() });
  fill(part("view"), view.content);
  say(part("problem"), null);
  const hurry = poll(() => Promise.all([view.load(), countWaiting(all)]), signal);
  document.addEventListener("visibilitychange", hurry, { signal });
}

function enter(caller) {
  me = caller;
  fill(part("who"), el("strong", me.user), el("span.quiet", me.role));
  part("scope").hidden = me.role !== "admin";
  part("login").hidden = true;
  part("app").hidden = false;
  route();
}

function showLogin(why) {
  me = null;
  shown.abort();
  fill(part("view"));
  say(part("waiting"), null);
  say(part("refusal"), why);
  part("app").hidden = true;
  part("login").hidden = false;
  part("key").focus();
}

function leave(why) {
  dropKey();
  showLogin(why);
}

part("login").onsubmit = async (event) => {
  event.preventDefault();
  const key = part("key").value.trim();
  part("key").value = "";
  if (!/^[\w-]+$/.test(key)) return showLogin("That holds a character that no key has. Copy it again.");
  try {
    const caller = await whoHas(key);
    keepKey(key);
    enter(caller);
  } catch (error) {
    showLogin(error.message);
  }
};
part("leave").onclick = () => leave();
part("all").onchange = route;
window.addEventListener("hashchange", route);
replies.addEventListener("refused", () => me && leave("The key has been revoked."));
replies.addEventListener("stale", () => (part("stale").hidden = false));
replies.addEventListener("fresh", () => (part("stale").hidden = true));

if (hasKey()) whoHas().then(enter, (error) => (error.refused ? leave(error.message) : showLogin(`${error.message} (Reload to try again.)`)));
else showLogin();
