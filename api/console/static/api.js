// Requests to the node. The key stays in this tab, and travels only in headers.

const STORED = "warren-key";

export const SANDBOXES = "api/v2/sandboxes";

// Relative, so that the console also works under a proxy's prefix.
const locate = (path) => new URL(`../${path}`, document.baseURI);

/** It gets "refused" when the node doesn't take the key, and "stale" or "fresh" with each reply. */
export const replies = new EventTarget();

export const hasKey = () => sessionStorage.getItem(STORED) !== null;
export const keepKey = (key) => sessionStorage.setItem(STORED, key);
export const dropKey = () => sessionStorage.removeItem(STORED);

/** It returns only a response that succeeded. */
async function request(url, options, key = sessionStorage.getItem(STORED)) {
  const response = await fetch(url, { ...options, headers: { "X-Api-Key": key }, cache: "no-store", redirect: "error" }).catch(() => {
    throw new Error("The node doesn't answer.");
  });
  replies.dispatchEvent(new Event(response.headers.has("X-Warren-Stale") ? "stale" : "fresh"));
  if (response.ok) return response;

  const body = await response.json().catch(() => null);
  let message = body?.detail?.message ?? body?.detail?.[0]?.msg ?? `the node answered ${response.status}`;
  if (response.status === 500) message += ` (request ${response.headers.get("X-Request-Id")})`;
  if (response.status === 401) replies.dispatchEvent(new Event("refused"));
  throw Object.assign(new Error(message[0].toUpperCase() + message.slice(1)), { refused: response.status === 401 });
}

async function call(url, options, key) {
  const response = await request(url, options, key);
  return response.json().catch(() => {
    throw new Error(`The node answered ${response.status}, but not with JSON.`);
  });
}

/** Parameters that are empty or false are left out. */
function withQuery(path, query = {}) {
  const url = locate(path);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return url;
}

export const get = (path, query) => call(withQuery(path, query), {});
export const post = (path, body) => call(locate(path), { method: "POST", body: JSON.stringify(body) });
export const patch = (path, body) => call(locate(path), { method: "PATCH", body: JSON.stringify(body) });
export const remove = (path, query) => request(withQuery(path, query), { method: "DELETE" });
export const upload = (path, query, file) => request(withQuery(path, query), { method: "PUT", body: file });
export const download = async (path, query) => (await request(withQuery(path, query), {})).blob();

export const whoHas = (key) => call(locate("v1/whoami"), {}, key);

export function socket(path) {
  const url = locate(path);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url, ["warren", `warren.key.${sessionStorage.getItem(STORED)}`]);
}
