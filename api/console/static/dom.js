// Every element is made here, and every string becomes a text node.

// These reorder a line, or hide in one.
const UNSEEN = /(?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

const spell = (text) => String(text).replace(UNSEEN, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

/** Replaces an element's children. Those that are false, null or undefined are left out. */
export function fill(element, ...children) {
  const present = children.flat().filter((child) => child !== false && child != null);
  element.replaceChildren(...present.map((child) => (child instanceof Node ? child : spell(child))));
  return element;
}

/** Makes an element from a name like "div.card.wide". */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(element, ...children);
}

/** Is fill, unless nothing would change. That keeps the selection, the focus and a click that has begun. */
export function update(element, ...children) {
  const next = fill(element.cloneNode(), ...children);
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}

/** Shows an element with a text, or with none hides it. */
export function say(element, text) {
  element.hidden = !text;
  update(element, text || "");
}

/** Links only ever lead within the console. */
export const link = (route, ...children) => Object.assign(el("a", ...children), { href: `#/${route}` });

export const button = (name, label, onclick) => Object.assign(el(name, label), { type: "button", onclick });
