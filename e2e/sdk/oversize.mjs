// Sends 20 MiB to the URL that it is given, with and without a length. Each request must be told why it is refused.
import assert from "node:assert/strict";

const headers = { "X-Api-Key": process.env.LANGSMITH_API_KEY };
const large = Buffer.alloc(20 << 20, " ");

for (const body of [large, new Blob([large]).stream()]) {
  const response = await fetch(process.argv[2], { method: "POST", headers, body, duplex: "half" });
  assert.equal(response.status, 413);
  assert.match(await response.text(), /over 1 MiB/);
}
