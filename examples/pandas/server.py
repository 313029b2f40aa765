"""Runs each request's body as Python, and keeps the variables between requests."""

import contextlib
import io
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd

variables = {"pd": pd, "sales": pd.read_csv("sales.csv")}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        code = self.rfile.read(int(self.headers["Content-Length"]))
        output, status = io.StringIO(), 200
        with contextlib.redirect_stdout(output):
            try:
                exec(code, variables)  # noqa: S102 (the sandbox is the boundary)
            except Exception:  # noqa: BLE001 (the caller gets the traceback)
                traceback.print_exc(file=output)
                status = 400
        self.send_response(status)
        self.end_headers()
        self.wfile.write(output.getvalue().encode())


HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
