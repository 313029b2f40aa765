"""Runs in the sandbox of csv_chart.py: executes each request's body, and keeps the variables."""

import contextlib
import io
import traceback
from http.server import BaseHTTPRequestHandler
from socketserver import UnixStreamServer

variables: dict[str, object] = {}


class Cell(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        code = self.rfile.read(int(self.headers["Content-Length"]))
        output = io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            try:
                exec(code, variables)  # noqa: S102 (the sandbox is the boundary)
            except BaseException:  # noqa: BLE001 (even exit() must not lose the variables)
                traceback.print_exc()
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + output.getvalue().encode())


if __name__ == "__main__":
    UnixStreamServer("/tmp/kernel.sock", Cell).serve_forever()
