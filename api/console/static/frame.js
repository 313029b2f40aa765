// The terminal's screen, in a frame that has no key. It gets bytes on a port, and
// answers with {size}, {input} and {drawn}.
import { Terminal } from "./xterm.mjs";

const HYPERLINK = 8;
const CLIPBOARD = 52;
// xterm.js repeats these as often as it is told to, which can be billions of times.
const REPEATED = ["b", "I", "L", "M", "S", "T", "Z"];
const MOST_REPEATS = 1000;
const SCROLLBAR = 14;

const screen = document.getElementById("screen");
const terminal = new Terminal({
  fontFamily: 'ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace',
  fontSize: 13,
  lineHeight: 1.15,
  scrollback: 5000,
  theme: { background: "#10151c", foreground: "#dbe2ea", cursor: "#5eead4" },
});
// A handler that returns true takes the sequence away from xterm.js's own.
for (const code of [HYPERLINK, CLIPBOARD]) terminal.parser.registerOscHandler(code, () => true);
for (const final of REPEATED) terminal.parser.registerCsiHandler({ final }, ([count]) => count > MOST_REPEATS);
terminal.open(screen);

function fit() {
  const drawn = screen.querySelector(".xterm-screen").getBoundingClientRect();
  if (drawn.width === 0 || screen.clientWidth === 0) return;
  const cols = Math.floor((screen.clientWidth - SCROLLBAR) / (drawn.width / terminal.cols));
  const rows = Math.floor(screen.clientHeight / (drawn.height / terminal.rows));
  terminal.resize(Math.max(cols, 2), Math.max(rows, 1));
}

window.addEventListener("message", ({ source, ports: [port] }) => {
  if (source !== window.parent) return;
  const tellSize = () => port.postMessage({ size: { cols: terminal.cols, rows: terminal.rows } });
  port.onmessage = ({ data }) => terminal.write(data, () => port.postMessage({ drawn: data.length }));
  fit();
  tellSize();
  terminal.onResize(tellSize);
  // A guest can ask the terminal questions without end, so the answers go in batches.
  const typed = [];
  const type = (bytes) => {
    if (typed.length === 0) setTimeout(() => port.postMessage({ input: Uint8Array.from(typed.splice(0)) }));
    for (const byte of bytes) typed.push(byte);
  };
  terminal.onData((text) => type(new TextEncoder().encode(text)));
  terminal.onBinary((text) => type(Uint8Array.from(text, (c) => c.charCodeAt(0))));
  terminal.focus();
});
// A browser may not lay a frame out, or measure its font, until it is in sight.
const resizes = new ResizeObserver(() => requestAnimationFrame(fit));
resizes.observe(screen);
resizes.observe(screen.querySelector(".xterm-screen"));
