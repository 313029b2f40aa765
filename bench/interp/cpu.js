// Five kinds of work, of about the same length each. The value is a checksum of each.
function recursion() {
  const fib = (n) => (n < 2 ? n : fib(n - 1) + fib(n - 2));
  return fib(28);
}

function arithmetic() {
  let whole = 0;
  let real = 0;
  for (let i = 1; i <= 600000; i++) {
    whole = (whole * 31 + (i ^ (i >> 3))) % 1000003;
    real += 1 / i;
  }
  return whole + Math.round(real * 1000);
}

function records(count) {
  let seed = 1;
  const next = () => (seed = (seed * 48271) % 2147483647);
  return Array.from({ length: count }, (_, id) => ({ id, name: `user ${next() % 997}`, score: next() % 10000, tags: ["a", "b"] }));
}

function collections() {
  const ranked = records(15000)
    .filter((r) => r.score % 7 !== 0)
    .map((r) => ({ ...r, score: r.score * 2 }))
    .sort((a, b) => a.score - b.score || a.id - b.id);
  const totals = new Map();
  for (const r of ranked) totals.set(r.name, (totals.get(r.name) ?? 0) + r.score);
  return [...totals.values()].reduce((sum, total, i) => (sum + total * i) % 1000003, 0);
}

function json() {
  let value = records(1000);
  for (let i = 0; i < 15; i++) value = JSON.parse(JSON.stringify(value));
  return JSON.stringify(value).length;
}

function strings() {
  let text = "";
  for (let i = 0; i < 6000; i++) text += `2024-03-${10 + (i % 20)} GET /items/${i}?user=u${i % 97}@example.com ${200 + (i % 5)}\n`;
  let sum = text.replace(/\w+@\w+\.com/g, (address) => address.toUpperCase()).length;
  for (const line of text.trim().split("\n")) {
    const [, day, path, status] = /^\d+-\d+-(\d+) \w+ (\S+) (\d+)$/.exec(line);
    sum += Number(day) + path.slice(1).indexOf("?") + Number(status);
  }
  return sum;
}

[recursion(), arithmetic(), collections(), json(), strings()].join(" ");
