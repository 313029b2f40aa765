// Answers GET /N with what ./primes prints for N.
import { execFile } from "node:child_process";
import { createServer } from "node:http";

createServer((request, response) => {
  execFile("./primes", [request.url.slice(1)], (error, output) => {
    response.writeHead(error ? 500 : 200).end(error ? error.message : output);
  });
}).listen(3000, "127.0.0.1");
