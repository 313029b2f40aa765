// One volume: what can be done to it, and its files.
import { download, get, patch, post, remove, upload } from "./api.js";
import { button, el, link, say, update } from "./dom.js";
import { age, bytes } from "./format.js";
import { badge, field, form, outcome, table } from "./parts.js";
import { VOLUMES } from "./volumes.js";

const nameOf = (path) => path.slice(path.lastIndexOf("/") + 1);
const parentOf = (path) => path.slice(0, path.lastIndexOf("/"));

/** A guest wrote the bytes, so they are only ever saved, and never shown as a page of this origin. */
function save(name, blob) {
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  Object.assign(el("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** It lists only when asked, since a listing keeps a machine running. */
function files(base, attempt) {
  let dir = "";
  const place = el("div.folder");
  const open = (path) => attempt(() => show(path));
  const fetchFile = (f) => attempt(async () => save(nameOf(f.path), await download(`${base}/content`, { path: f.path })));
  const removeFile = (f) => confirm(`Remove ${f.path}?`) && attempt(() => remove(`${base}/files`, { path: f.path }).then(() => show(dir)));
  const list = table(
    "files",
    {
      Name: (f) => (f.type === "directory" ? button("button.name", `${nameOf(f.path)}/`, () => open(f.path)) : nameOf(f.path)),
      Size: (f) => (f.type === "file" ? bytes(f.size_bytes) : f.target ? ["→ ", f.target] : "–"),
      Modified: (f) => el("span.quiet", age(f.modified_at)),
      "": (f) => [f.type === "file" && button("button", "Download", () => fetchFile(f)), button("button.danger", "Remove", () => removeFile(f))],
    },
    "It is empty.",
    (f) => f.path,
  );

  async function show(path) {
    const listing = await get(`${base}/files`, { path: path || "/" });
    dir = path;
    const more = listing.truncated && el("span.quiet", ` has more than these ${listing.files.length}`);
    update(place, el("code", dir || "/"), more, !!dir && button("button", "Up", () => open(parentOf(dir))));
    list.show(listing.files);
  }

  const chosen = field("Files to upload", { type: "file", multiple: true, required: true });
  const send = form("Upload", [chosen], (filled) =>
    attempt(async () => {
      for (const file of chosen.files) await upload(`${base}/content`, { path: `${dir}/${file.name}` }, file);
      filled.reset();
      await show(dir);
    }),
  );
  open("");
  return el("section", el("h2", "Files"), el("div.forms", place, send), list.element);
}

export function volume({ me, id, refresh }) {
  const base = `${VOLUMES}/${id}`;
  const title = el("h1");
  const facts = el("div.controls.quiet");
  const message = Object.assign(el("p.notice.warn"), { hidden: true });
  const contents = el("div");
  const { element: problem, attempt } = outcome(refresh);
  let shown;

  const description = field("Description");
  const describe = form("Save", [description], () => attempt(() => patch(base, { description: description.value })));
  const cloneName = field("Name of a clone", { required: true });
  const clone = form("Clone", [cloneName], () =>
    attempt(async () => {
      const made = await post(`${base}/clone`, { name: cloneName.value.trim() });
      location.hash = `#/volumes/${made.id}`;
    }),
  );
  async function deleteVolume() {
    await remove(base);
    location.hash = "#/volumes";
  }
  const destroy = button("button.danger", "Delete", () => confirm(`Delete ${shown.name} and all its files?`) && attempt(deleteVolume));

  const users = table(
    "attachments",
    {
      Sandbox: (a) => link(`sandboxes/${a.sandbox_id}`, a.sandbox_name),
      Path: (a) => el("code", a.mount_path),
      Access: (a) => (a.read_only ? "Reads" : "Writes"),
    },
    "No sandbox has it.",
    (a) => a.sandbox_id,
  );

  async function load() {
    const v = await get(base);
    if (!shown) {
      description.value = v.description;
      // Not even an admin reads another user's files.
      if (v.created_by === me.user) contents.append(files(base, attempt));
    }
    shown = v;
    update(title, link("volumes", "Volumes"), el("span.quiet", "/"), el("span.name", v.name), badge(v.status));
    update(facts, `${bytes(v.size_bytes)}, made by ${v.created_by} ${age(v.created_at)}`);
    say(message, v.status_message);
    users.show(v.attachments);
  }
  return { content: [el("header", title, facts), message, problem, el("div.forms", describe, clone, destroy), users.element, contents], load };
}
