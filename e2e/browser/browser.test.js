// Chromium on a sandbox's dev server. TEST_LINK opens it, TEST_NEIGHBOUR opens
// another sandbox's page, and TEST_EDIT is a command that changes the page's source.
/* global document, window */
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import { after, test } from "node:test";

import puppeteer from "puppeteer-core";

const { env } = process;
const origin = new URL(env.TEST_LINK).origin;
const TOKEN_HEADER = "X-Langsmith-Sandbox-Service-Token";
const patience = { timeout: 300_000 };
const browser = await puppeteer.launch({
  executablePath: "/usr/bin/chromium",
  args: ["--no-sandbox", "--disable-gpu", "--disable-quic", "--disable-component-update"],
  protocolTimeout: patience.timeout,
});
after(() => browser.close());
const page = await browser.newPage();
const shows = (text) => page.waitForFunction((t) => document.body?.innerText === t, patience, text);

test("without the link there is no way in", async () => {
  assert.equal((await page.goto(origin)).status(), 401);
});

test("the link opens the page, and no script sees the token", async () => {
  await page.goto(env.TEST_LINK, patience);
  await shows("first");
  assert.deepEqual(await page.evaluate(() => [document.cookie, document.referrer, window.location.href]), ["", "", `${origin}/`]);
});

test("an edit arrives over the WebSocket, with no reload", async () => {
  await page.evaluate(() => (window.kept = true));
  execSync(env.TEST_EDIT);
  await shows("second");
  assert.equal(await page.evaluate(() => window.kept), true);
});

test("a server on another port can do nothing with what the page has the browser send it", async (t) => {
  const seen = [];
  const other = http.createServer((request, response) => {
    seen.push(request.headers);
    response.end("elsewhere");
  });
  await once(other.listen(0, "127.0.0.1"), "listening");
  t.after(() => other.close());
  const elsewhere = Object.assign(new URL(origin), { port: other.address().port }).href;
  await page.evaluate((url) => fetch(url, { credentials: "include", mode: "no-cors" }).then(() => {}), elsewhere);
  await Promise.all([page.waitForNavigation(patience), page.evaluate((url) => void (window.location = url), elsewhere)]);
  await shows("elsewhere");

  const { host, port } = new URL(origin);
  const statusWith = async (headers) => {
    const [response] = await once(http.get({ host: "127.0.0.1", port, agent: false, headers: { host, ...headers } }), "response");
    return response.resume().statusCode;
  };
  assert.equal(await statusWith({ [TOKEN_HEADER]: new URL(env.TEST_LINK).searchParams.get("token") }), 200);
  t.diagnostic(`${seen.filter(({ cookie }) => cookie).length} of ${seen.length} requests to the other port had the cookie`);
  for (const { cookie = "", "user-agent": agent } of seen) {
    assert.equal(await statusWith({ cookie, "user-agent": agent }), 401);
    assert.equal(await statusWith({ [TOKEN_HEADER]: cookie.replace(/^[^=]*=/, "") }), 401);
  }
});

test("the browser itself still gets in, after a reload too", async () => {
  await page.goto(origin, patience);
  assert.match(String((await page.reload(patience)).status()), /200|304/);
  await shows("second");
});

test("the page can't install a service worker", async () => {
  await assert.rejects(page.evaluate(() => navigator.serviceWorker.register("/worker.js")), /403/);
});

test("another sandbox's page can't use the cookie", async () => {
  const neighbour = await browser.newPage();
  const statuses = [];
  const devtools = await neighbour.createCDPSession();
  await devtools.send("Network.enable");
  assert.equal((await neighbour.goto(env.TEST_NEIGHBOUR, patience)).status(), 200);
  devtools.on("Network.responseReceivedExtraInfo", ({ statusCode }) => statuses.push(statusCode));
  await neighbour.evaluate((url) => fetch(url, { credentials: "include", mode: "no-cors" }).catch(() => {}), `${origin}/main.js`);
  while (statuses.length === 0) await new Promise((resolve) => setTimeout(resolve, 50));
  // The two are one site, so the browser does send the cookie.
  assert.deepEqual(statuses, [403]);
});
