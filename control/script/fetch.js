// The web's fetch, as far as it makes sense over one call that reads a whole answer.
globalThis.fetch = ((send) => {
  const origin = (url) => /^[^/]*\/\/[^/?#]*/.exec(url)?.[0].toLowerCase();
  const sequences =
    /([\xc2-\xdf]|\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|([\xe1-\xec\xee\xef]|\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf]|[\x80-\xff]/g;
  const decode = (latin1) => latin1.replace(sequences, (s) => (s.length > 1 ? decodeURIComponent(escape(s)) : "\ufffd"));
  const respond = (url, redirected, { status, status_text: statusText, headers, body, body_base64: binary }) => {
    const bytes = () =>
      binary ? Uint8Array.fromBase64(binary) : Uint8Array.from(unescape(encodeURIComponent(body)), (c) => c.charCodeAt(0));
    const text = () => (body ?? decode(atob(binary))).replace(/^\ufeff/, "");
    const named = new Map(Object.entries(headers));
    named.get = (name) => Map.prototype.get.call(named, name.toLowerCase()) ?? null;
    named.has = (name) => named.get(name) !== null;
    return {
      ok: status >= 200 && status < 300,
      status,
      statusText,
      url,
      redirected,
      headers: named,
      text: async () => text(),
      json: async () => JSON.parse(text()),
      bytes: async () => bytes(),
      arrayBuffer: async () => bytes().buffer,
    };
  };

  return async function fetch(url, init) {
    const { body, redirect = "follow", timeout_seconds } = init ?? {};
    let [method, headers] = [init?.method ?? "GET", init?.headers ?? {}];
    const pairs = Symbol.iterator in headers ? [...headers] : Object.entries(headers);
    headers = Object.fromEntries(pairs.map(([name, value]) => [name.toLowerCase(), String(value)]));
    let content = {};
    if (body instanceof ArrayBuffer) content = { body_base64: new Uint8Array(body).toBase64() };
    else if (ArrayBuffer.isView(body)) content = { body_base64: new Uint8Array(body.buffer, body.byteOffset, body.byteLength).toBase64() };
    else if (body != null) content = { body };

    url = String(url);
    // After a redirect, the caller's line is no longer on the stack.
    const { stack } = new Error();
    const located = (error) => Object.defineProperty(error, "stack", { value: stack, configurable: true, writable: true });
    for (let hops = 0; hops <= 10; hops++) {
      const answer = await send({ url, method, headers, ...content, timeout_seconds }).catch((error) => Promise.reject(located(error)));
      const { status, location } = answer;
      if (redirect === "manual" || !location || ![301, 302, 303, 307, 308].includes(status)) return respond(url, hops > 0, answer);
      if (redirect === "error") throw located(new TypeError(`fetch: ${url} redirects to ${location}`));
      if (status === 303 ? method.toUpperCase() !== "HEAD" : status < 303 && method.toUpperCase() === "POST") {
        [method, content] = ["GET", {}];
        delete headers["content-type"];
      }
      if (origin(location) !== origin(url)) for (const name of ["authorization", "cookie"]) delete headers[name];
      url = location;
    }
    throw located(new TypeError(`fetch: there were over 10 redirects, the last to ${url}`));
  };
})(tools.fetch);
