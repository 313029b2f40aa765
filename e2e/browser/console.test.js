// Chromium on the web console. console_test.go sets the scene, and gives the keys.
// With TEST_SCREENSHOTS, a picture of each view is left in that directory.
/* global document, window */
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { after, test } from "node:test";

import puppeteer from "puppeteer-core";

const { env } = process;
const home = `${env.WARREN_ENDPOINT}/console/`;
const patience = { timeout: 90_000, polling: 200 };
const HOSTILE = String.raw`<img src=x onerror=alert(1)><script>alert(2)</script>\u{202e}gnp.exe\u{1b}[2J`;

const browser = await puppeteer.launch({ executablePath: "/usr/bin/chromium", args: ["--no-sandbox"], defaultViewport: { width: 1280, height: 760 } });
after(() => browser.close());
const page = await browser.newPage();
page.setDefaultTimeout(patience.timeout);

const urls = [];
const troubles = [];
const devtools = await page.createCDPSession();
await devtools.send("Network.enable");
devtools.on("Network.webSocketCreated", ({ url }) => urls.push(url));
page.on("request", (request) => urls.push(request.url()));
page.on("pageerror", (error) => troubles.push(error.message));
page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && troubles.push(message.text()));
page.on("dialog", (dialog) => troubles.push(dialog.message()) && dialog.dismiss());
page.on("popup", () => troubles.push("a window opened"));

const textOf = (selector, within = page) => within.$eval(selector, (element) => element.innerText.replaceAll("\u00a0", " "));

async function shows(pattern, selector = "body", within = page) {
  let text = "";
  for (const began = Date.now(); !pattern.test(text) && Date.now() - began < patience.timeout; ) {
    await new Promise((resolve) => setTimeout(resolve, patience.polling));
    text = await textOf(selector, within).catch(() => "");
  }
  assert.match(text, pattern);
}

const click = (label, within = "") => page.locator(`${within} ::-p-text(${label})`.trim()).click();

async function shoot(name) {
  for (const value of env.TEST_SCREENSHOTS ? ["dark", "light"] : []) {
    await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value }]);
    await page.screenshot({ path: `${env.TEST_SCREENSHOTS}/${name}-${value}.png` });
  }
}

async function signIn(key) {
  if (await page.$("#app:not([hidden])")) await click("Sign out");
  await page.locator("#key").fill(key);
  await click("Sign in", "#login");
}

async function open(view) {
  await click(view, "nav");
  await shows(new RegExp(`^${view}$`), "main h1");
}

async function openSandbox(name) {
  await open("Sandboxes");
  await click(name, "tbody");
  await shows(new RegExp(name), "h1 .name");
}

let frame;
const prints = (pattern) => shows(pattern, ".xterm-rows", frame);

async function run(line) {
  await prints(/root@agent:\S+#\s*$/);
  await page.keyboard.type(`${line}\n`);
}

test("it shows nothing without a good key", async () => {
  await page.goto(home);
  await shows(/API key/);
  await shoot("login");
  await signIn("wrn_wrong");
  await shows(/unknown or revoked/);
  assert.doesNotMatch(await textOf("body"), /Sandboxes/);
});

test("a member sees nothing of another's", async () => {
  await signIn(env.TEST_STRANGER_KEY);
  await shows(/no sandboxes to show/);
  assert.doesNotMatch(await textOf("aside"), /all users/);
  await open("Approvals");
  await shows(/Nothing waits/);
});

test("sandboxes have live usage, and a reload keeps the login", async () => {
  await signIn(env.WARREN_API_KEY);
  await open("Sandboxes");
  await page.reload();
  await shows(/agent\s+ready\s+\d+% of 1 vCPU\s+[\d.]+ MiB of 512 MiB\s+[\d.]+ .iB of 2 GiB\s+research\s+node-a/);
  await shows(/notebook\s+paused/);
  await shoot("sandboxes");
  await page.type("input[type=search]", "note");
  await shows(/^notebook[^]*(now|ago)$/, "tbody");
  assert.doesNotMatch(await textOf("tbody"), /agent/);
});

test("nodes show their capacity", async () => {
  await open("Nodes");
  await shows(/node-a\s*leader[^]*ready\s+2\s+2 of \d+\s+1 GiB of/);
  await shoot("nodes");
});

test("snapshots are listed, and a user's text stays text", async () => {
  await open("Snapshots");
  await shows(/base\s*v1[^]*system\/default/);
  assert.ok((await textOf("tbody")).includes(HOSTILE));
  assert.equal(await page.$("main img, main script"), null);
  await shoot("snapshots");
});

test("a volume is made, filled, cloned and deleted, and its files' names stay text", async () => {
  const agree = () => page.evaluate(() => (window.confirm = () => true));
  await open("Volumes");
  await page.locator("[placeholder=Name]").fill("data");
  await page.locator("[type=number]").fill("1");
  await click("Create", "form.inline");
  await shows(/data\s+ready\s+1 GiB/, "tbody");
  await shoot("volumes");
  await click("data", "tbody");
  await shows(/It is empty/);
  await page.$eval("[type=file]", (input) => {
    const chosen = new window.DataTransfer();
    chosen.items.add(new File(["12345"], "<img src=x>&path=a"));
    input.files = chosen.files;
  });
  await click("Upload", "form.inline");
  await shows(/<img src=x>&path=a\s+5 B/, "table.files");
  assert.equal(await page.$("main img"), null);
  await page.locator("[placeholder=Description]").fill("numbers");
  await click("Save", "form.inline");
  await shoot("volume");

  await page.locator("[placeholder^='Name of']").fill("data");
  await click("Clone", "form.inline");
  await shows(/already have a volume/);
  await page.locator("[placeholder^='Name of']").fill("copy");
  await click("Clone", "form.inline");
  await shows(/copy/, "h1 .name");
  await shows(/5 B/, "table.files");
  await agree();
  await click("Remove", "table.files");
  await shows(/It is empty/);
  await click("Delete", ".forms");
  await shows(/^data\s+numbers[^]*(now|ago)$/, "table.volumes tbody");
  assert.doesNotMatch(await textOf("tbody"), /copy/);
});

test("a guest's text stays text in the inbox, where no card moves", async () => {
  await open("Approvals");
  await shows(/agent asks to send a request to paste\.\S+:80[^]*agent asks for a TLS connection/);
  await shows(/planner \(interpreter\) asks to call deploy[^]*"<b>all<\/b>"/);
  await shows(/^3$/, "#waiting");
  assert.ok((await textOf("article")).includes(HOSTILE));
  assert.equal(await page.$("main img, main script, main b"), null);
  await shoot("approvals");

  const places = () => page.$$eval("article button", (buttons) => buttons.map((b) => [b.offsetLeft, b.offsetTop]));
  const before = await places();
  await click("Approve once", "article:first-child");
  await shows(/approved once/, "article:first-child");
  await click("Always deny", "article:nth-child(2)");
  await click("Always allow this tool");
  await shows(/denied always[^]*approved always[^]*Nothing waits/);
  assert.deepEqual(await places(), before);

  const post = (path, body) => fetch(`${env.WARREN_ENDPOINT}/v1/${path}`, { method: "POST", headers: { "X-Api-Key": env.WARREN_API_KEY }, body: JSON.stringify(body) });
  await post("interpreters", { name: "latecomer", tools: [{ name: "publish", needs_approval: true }] });
  await post("interpreters/latecomer/eval", { code: "await tools.publish({})" });
  await shows(/latecomer \(interpreter\) asks to call publish/, "article:nth-child(4)");
  assert.deepEqual((await places()).slice(0, before.length), before);
  await click("Always deny", "article:nth-child(4)");
  await shows(/Nothing waits/);
});

test("egress has what was let through, and what was refused", async () => {
  await open("Egress");
  await shows(/opened\s+agent\s+research\s+paste\.\S+:80[^]*closed\s+agent\s+research\s+docs\.\S+:443\s+.*received/);
  await shoot("egress");
  await page.select("select", "connection.refused");
  await shows(/refused\s+agent/, "tbody");
  assert.doesNotMatch(await textOf("tbody"), /opened/);
});

test("the terminal runs what is typed, at the size of its frame", async () => {
  await openSandbox("agent");
  await click("Open a shell");
  frame = await (await page.waitForSelector("iframe")).contentFrame();
  await run("uname -sr");
  await prints(/Linux \d/);
  await run("ls --color /usr");
  await prints(/sbin/);
  await run("python3 -c 'print(sum(range(10**7)))'");
  await prints(/49999995000000\s+root/);
  await shoot("terminal");
  await run("cat /srv/answer; echo");
  await prints(/paste over/);
  await page.setViewport({ width: 1280, height: 900 });
  await frame.waitForFunction(() => document.querySelector(".xterm-rows").childElementCount > 20, patience);
  await run("stty size");
  await prints(new RegExp(`^${await frame.$eval(".xterm-rows", (rows) => rows.childElementCount)} 1\\d\\d`, "m"));
});

test("a guest's escape sequences reach no link, clipboard or title, and don't hang it", async () => {
  await browser.defaultBrowserContext().overridePermissions(env.WARREN_ENDPOINT, ["clipboard-read", "clipboard-sanitized-write"]);
  await page.evaluate(() => navigator.clipboard.writeText("mine"));
  await run(String.raw`clear; printf '\e]8;;${home}\aLINK\e]8;;\a\e]52;c;dGhlaXJz\a\e]0;theirs\ax\e[2000000000b\e[2000000000T<b>%s\n' $((6*7))`);
  await prints(/^LINKx<b>42/m);
  const { x, y } = await (await frame.$(".xterm-screen")).boundingBox();
  await page.mouse.move(x + 4, y + 6);
  await page.mouse.click(x + 12, y + 6);
  assert.equal(await frame.$(".xterm-cursor-pointer, [class*=xterm-underline], .xterm-rows b"), null);
  assert.deepEqual(await page.evaluate(async () => [document.title, await navigator.clipboard.readText()]), ["Warren", "mine"]);
  await assert.rejects(frame.evaluate(() => window.parent.sessionStorage.length), /SecurityError|cross-origin/);
  await frame.click(".xterm-screen");
  await run("exit 3");
  await shows(/ended with code 3/);
});

test("a node without xterm.js says so", async () => {
  const refuse = (request) =>
    request.url().includes("/xterm.") ? request.respond({ status: 404, body: '{"detail":{"message":"the terminal is off"}}' }) : request.continue();
  await page.setRequestInterception(true);
  page.on("request", refuse);
  await click("Open a shell");
  await shows(/terminal is off/i);
});

test("a guest's page can't frame the console, hold its window or use its login", async () => {
  const guest = await browser.newPage();
  assert.equal((await guest.goto(env.TEST_GUEST_PAGE, patience)).status(), 200);
  const refusal = guest.waitForResponse((response) => response.url().endsWith("/v1/whoami"));
  await guest.evaluate((url) => void fetch(url, { credentials: "include", mode: "no-cors" }).catch(() => {}), `${env.WARREN_ENDPOINT}/v1/whoami`);
  assert.equal((await refusal).status(), 401);
  await guest.evaluate((src) => new Promise((onload) => document.body.append(Object.assign(document.createElement("iframe"), { src, onload }))), home);
  assert.equal(await (await (await guest.$("iframe")).contentFrame()).$("#login"), null);
  await guest.evaluate((url) => void (window.opened = window.open(url)), home);
  await guest.waitForFunction(() => window.opened.closed, patience);
  await page.bringToFront();
});

test("an admin sees everyone's and gets inside none, until the key is revoked", async () => {
  await signIn(env.TEST_ADMIN_KEY);
  await openSandbox("build");
  await shows(/Only its creator/);
  await open("Sandboxes");
  await page.click("#all");
  await shows(/no sandboxes to show/);

  const headers = { "X-Api-Key": env.TEST_ADMIN_KEY };
  const { items } = await (await fetch(`${env.WARREN_ENDPOINT}/v1/keys?name_contains=operator`, { headers })).json();
  await fetch(`${env.WARREN_ENDPOINT}/v1/keys/${items[0].id}`, { method: "DELETE", headers });
  await shows(/has been revoked/, "#login");
  assert.deepEqual(await page.evaluate(() => [sessionStorage.length, localStorage.length, document.cookie]), [0, 0, ""]);
});

test("no URL held a key or led elsewhere, and nothing broke the page's policy", () => {
  assert.ok(urls.some((url) => url.endsWith("/execute/ws")));
  assert.deepEqual(urls.filter((url) => url.includes("wrn_") || new URL(url).host !== new URL(home).host), []);
  assert.deepEqual(troubles, []);
});

test("a server on another port of the console's host is sent nothing of its login", async (t) => {
  const seen = [];
  const other = http.createServer((request, response) => {
    seen.push(request.headers);
    response.end("elsewhere");
  });
  await once(other.listen(0, "127.0.0.1"), "listening");
  t.after(() => other.close());
  await signIn(env.TEST_STRANGER_KEY);
  await page.waitForSelector("#app:not([hidden])");
  // The tab that holds the key goes there itself.
  await page.goto(Object.assign(new URL(home), { port: other.address().port }).href);
  assert.deepEqual(await page.evaluate(() => [window.sessionStorage.length, window.localStorage.length, document.cookie]), [0, 0, ""]);
  assert.ok(seen.length > 0);
  assert.deepEqual(seen.filter((headers) => headers.cookie || headers.authorization || headers["x-api-key"]), []);
});
