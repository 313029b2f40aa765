// A shell in a sandbox. This side holds the socket, and frame.js draws.
import { SANDBOXES, socket } from "./api.js";
import { button, el, fill, update } from "./dom.js";

// A browser reads a socket as fast as it is written, so output that the screen can't keep up with is dropped.
const MOST_UNDRAWN = 4 << 20;
// So is input that the guest doesn't take.
const MOST_UNSENT = 4 << 20;

const SHELL = { type: "execute", pty: true, encoding: "base64", timeout_seconds: 0, idle_timeout_seconds: -1, kill_on_disconnect: true };

const encode = (data) => btoa(Array.from(data, (byte) => String.fromCharCode(byte)).join(""));
const decode = (text) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0));

/** Joins a new shell to the frame's port, and returns what ends it. */
function connect(id, port, report) {
  const ws = socket(`${SANDBOXES}/${id}/execute/ws`);
  let size;
  let begun = false;
  let undrawn = 0;
  let ending = "Couldn't connect. The sandbox may be unable to start.";
  const send = (message) => begun && ws.readyState === WebSocket.OPEN && ws.send(JSON.stringify(message));

  function begin() {
    if (begun || !size || ws.readyState !== WebSocket.OPEN) return;
    begun = true;
    send({ ...SHELL, ...size });
  }
  port.onmessage = ({ data }) => {
    if (data.drawn) undrawn -= data.drawn;
    if (data.input && ws.bufferedAmount < MOST_UNSENT) send({ type: "input", data: encode(data.input) });
    if (data.size) {
      size = { cols: data.size.cols, rows: data.size.rows };
      send({ type: "resize", ...size });
      begin();
    }
  };
  ws.onopen = begin;
  ws.onclose = () => report(ending, true);
  ws.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.type === "started") {
      ending = "The connection was lost.";
      report("Connected");
    } else if (message.type === "exit") {
      ending = `The shell ended with code ${message.exit_code}.`;
    } else if (message.type === "error") {
      ending = message.error;
    } else if (undrawn > MOST_UNDRAWN) {
      report("Connected. Some output came too fast, and was left out.");
    } else {
      const output = decode(message.data);
      undrawn += output.length;
      port.postMessage(output);
    }
  };
  return () => {
    ws.onclose = null;
    ws.close();
    port.close();
  };
}

/** Nothing starts before a click, since a shell wakes its sandbox and keeps it awake. */
export function terminal(id, signal) {
  const status = el("span.status");
  const screen = el("div.screen");
  const opener = Object.assign(button("button.primary", "Open a shell", open), { hidden: true });
  let allowed;
  let end = () => {};
  signal.addEventListener("abort", () => end());

  function report(text, over = false) {
    update(status, text);
    opener.hidden = !over;
  }

  async function open() {
    end();
    report("Connecting…");
    const library = await fetch("xterm.css").catch(() => null);
    if (!library?.ok) {
      const refusal = await library?.json().catch(() => null);
      return report(refusal?.detail?.message ?? "The node doesn't answer.", true);
    }
    const frame = Object.assign(el("iframe"), { title: "Terminal", sandbox: "allow-scripts", src: "frame.html" });
    const join = () => {
      const { port1, port2 } = new MessageChannel();
      // A frame like this one has no origin that could be named.
      frame.contentWindow.postMessage(null, "*", [port2]);
      frame.focus();
      end = connect(id, port1, report);
    };
    frame.addEventListener("load", join, { once: true, signal });
    fill(screen, frame);
  }

  function allow(may) {
    if (may === allowed) return;
    allowed = may;
    report(may ? "It starts the sandbox if need be, and ends when you leave this page." : "Only its creator, and those it is shared with, can get inside.", may);
  }
  return { element: el("div.card.terminal", el("div.bar", el("strong", "Terminal"), status, opener), screen), allow };
}
