// What the views are built of.
import { el, say, update } from "./dom.js";

/** The most items that one request returns. */
export const PAGE = 500;

const TONES = {
  good: ["ready", "opened", "approved"],
  warn: ["provisioning", "building", "pending", "not_ready", "cordoned", "draining", "deleting"],
  bad: ["failed", "unreachable", "lost", "refused", "denied"],
  info: ["paused", "injected"],
};

export function badge(word) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "plain";
  return el(`span.badge.${tone}`, word.replaceAll("_", " "));
}

export const heading = (title, ...controls) => el("header", el("h1", title), el("div.controls", controls));

/** A cell of two lines, the second of which may be empty. */
export const captioned = (main, caption) => [main, !!caption && el("div.caption", caption)];

export function meter(fraction, used, limit) {
  const bar = el(fraction > 0.9 ? "div.high" : "div");
  bar.style.width = `${Math.min(Math.ceil(100 * fraction), 100)}%`;
  return el("div.meter", el("div", used, el("span.quiet", ` of ${limit}`)), el("div.track", bar));
}

export const figure = (label, value, caption, ...more) =>
  el("div.card.figure", el("div.label", label), el("div.value", value, el("span", ` ${caption}`)), more);

/** A table that can be shown again and again. columns has, under each heading, what makes an item's cell. */
export function table(name, columns, whenEmpty, keyOf = (item) => item.id) {
  const body = el("tbody");
  const note = el("p.empty", "Loading…");
  const head = el("thead", el("tr", Object.keys(columns).map((title) => el("th", title))));
  const cells = Object.values(columns);
  let rows = new Map();

  function show(items, more = false) {
    const next = new Map(items.map((item) => [keyOf(item), item]));
    for (const [key, row] of rows) if (!next.has(key)) row.remove();
    rows = new Map(
      [...next].map(([key, item], place) => {
        const row = rows.get(key) ?? el("tr", cells.map(() => el("td")));
        cells.forEach((cell, i) => update(row.cells[i], cell(item)));
        if (body.rows[place] !== row) body.insertBefore(row, body.rows[place] ?? null);
        return [key, row];
      }),
    );
    say(note, rows.size === 0 ? whenEmpty : more && `Only the newest ${rows.size} are shown.`);
  }
  return { element: el("div.card.table", el(`table.${name}`, head, body), note), show };
}

/** A field of a form. It is labelled for those who can't see its placeholder. */
export const field = (label, properties) => Object.assign(el("input"), { placeholder: label, ariaLabel: label }, properties);

/** A line that says why the last thing that was tried failed. Its attempt runs one, and then calls done. */
export function outcome(done) {
  const element = Object.assign(el("p.notice.bad"), { hidden: true, role: "alert" });
  const attempt = async (act) => {
    say(element, await act().then(() => null, (error) => error.message));
    done();
  };
  return { element, attempt };
}

export function form(label, fields, submit) {
  const element = el("form.inline", fields, el("button", label));
  element.onsubmit = (event) => {
    event.preventDefault();
    submit(element);
  };
  return element;
}
