// Tries five fixes for a bug, each in a fork of one sandbox, and publishes the best once a person agrees.
//
//   warren js create fixer --sandbox --fetch --ask fetch
//   warren js eval fixer best-fix.js --input url=https://example.com/fixes
//   warren approvals approve ID     # at any later time, also after the node has been killed
//   warren js wait fixer

const check = `
from median import median
cases = [([1], 1), ([3, 1, 2], 2), ([1, 2, 3, 4], 2.5), ([4, 1, 3, 2], 2.5), ([9, 1, 1], 1)]
print(sum(median(list(given)) == wanted for given, wanted in cases))
`;
const buggy = "xs[len(xs) // 2]";
const candidates = [
  "sorted(xs)[len(xs) // 2]",
  "sum(xs) / len(xs)",
  "(xs[len(xs) // 2] + xs[~(len(xs) // 2)]) / 2",
  "(sorted(xs)[len(xs) // 2] + sorted(xs)[~(len(xs) // 2)]) / 2",
  "max(xs",
];

// Returns how many cases pass with this as the function's body.
async function score({ id }, body) {
  const stdin = `def median(xs):\n    return ${body}\n`;
  const run = await sandbox.run({ sandbox: id, cwd: "/srv", command: "cat > median.py && python3 -B check.py", stdin, timeout_seconds: 600 });
  return run.exit_code === 0 ? Number(run.stdout) : 0;
}

const base = await sandbox.create();
await sandbox.run({ sandbox: base.id, command: "cat > /srv/check.py", stdin: check });
console.log(`before: ${await score(base, buggy)} of 5 pass`);

const forks = await sandbox.fork({ sandbox: base.id, count: candidates.length });
const tried = await Promise.all(forks.map(async (fork, i) => ({ fix: candidates[i], passed: await score(fork, candidates[i]) })));
await Promise.all([base, ...forks].map(({ id }) => sandbox.delete({ sandbox: id })));
for (const { fix, passed } of tried) console.log(`${passed} of 5: ${fix}`);

// From here until the approval, the script is only a file.
const best = tried.reduce((a, b) => (b.passed > a.passed ? b : a));
const reply = await fetch(input.url, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(best) });
({ ...best, published: reply.ok });
