"""The kernels of Bash, JavaScript and TypeScript, which each pass code to one process that lasts.

The process reads a file's path from one pipe, runs that file, and answers on another with a line of JSON.
"""

import asyncio
import codecs
import contextlib
import json
import os
import select
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel
from warren_variables import Variables

LANGUAGE = sys.argv[1]

# A process that hasn't answered this many seconds after an interrupt is replaced.
KILL_WAIT = 5

# An interrupt ends the code's foreground command, and then returns from each function and from the code.
# The inner loop is there for a break or a continue in the code.
BASH_LOOP = r"""
shopt -s expand_aliases
set -o functrace
trap : INT
while :; do
    read -r -u "$1" __warren_cell || { [ $? -gt 128 ] && continue; exit; }
    trap 'trap "[ -z \"\$BASH_SOURCE\" ] || return 130" DEBUG' INT
    for __warren_once in 1; do . "$__warren_cell"; done
    __warren_status=$?
    trap : INT
    trap - DEBUG
    . "$__warren_cell.after"
    echo "{\"status\": $__warren_status}" >&"$2"
done
"""


class Relay(Kernel):  # type: ignore[misc]
    implementation = "warren"
    implementation_version = "1"
    banner = ""
    language_info = {"name": LANGUAGE}  # noqa: RUF012

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.variables = Variables()
        self.cells = tempfile.TemporaryDirectory(prefix="warren-cells-")
        self.spawn()

    def spawn(self) -> None:
        theirs_in, self.orders = os.pipe()
        self.answers, theirs_out = os.pipe()
        pipes = [str(theirs_in), str(theirs_out)]
        if LANGUAGE == "bash":
            argv = ["bash", "-c", BASH_LOOP.replace("$1", pipes[0]).replace("$2", pipes[1])]
        else:
            argv = ["node", str(Path(__file__).with_name("warren_node.js")), LANGUAGE, *pipes]
        self.process = subprocess.Popen(
            # A kernel ignores interrupts between cells, and its children would inherit that.
            ["env", "--default-signal=INT", *argv],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=(theirs_in, theirs_out),
        )
        os.close(theirs_in)
        os.close(theirs_out)

    async def do_execute(self, code: str, *_: Any, **__: Any) -> dict[str, Any]:
        cell = Path(self.cells.name, "cell")
        lasting, passing = self.variables.of(self.get_parent())
        if LANGUAGE == "bash":
            write_bash(cell, code, lasting, passing)
        else:
            cell.write_text(json.dumps({"code": code, "lasting": lasting, "passing": passing}))
        loop = asyncio.get_running_loop()
        for fd in self.streams():
            loop.remove_reader(fd)
        # If the process has ended since the last cell, following it says so.
        with contextlib.suppress(BrokenPipeError):
            os.write(self.orders, f"{cell}\n".encode())
        answer = self.follow()
        for fd in self.streams():
            loop.add_reader(fd, discard, fd)
        if answer.get("status"):
            answer["error"] = {"ename": "ExitStatus", "evalue": str(answer["status"]), "traceback": []}
        if "error" in answer:
            self.send_response(self.iopub_socket, "error", answer["error"])
            return {"status": "error", "execution_count": self.execution_count, **answer["error"]}
        if "data" in answer:
            result = {"data": answer["data"], "metadata": {}, "execution_count": self.execution_count}
            self.send_response(self.iopub_socket, "execute_result", result)
        return {
            "status": "ok",
            "execution_count": self.execution_count,
            "payload": [],
            "user_expressions": {},
        }

    def streams(self) -> dict[int, str]:
        assert self.process.stdout
        assert self.process.stderr
        return {self.process.stdout.fileno(): "stdout", self.process.stderr.fileno(): "stderr"}

    def follow(self) -> dict[str, Any]:
        """Passes output on until the answer has come, and nothing more is waiting."""
        names, kill_at = self.streams(), float("inf")
        decoders = {fd: codecs.getincrementaldecoder("utf-8")("replace") for fd in names}
        watched, answer, last_looks = [*names, self.answers], b"", 64
        while last_looks > 0:
            ended = answer.endswith(b"\n") or self.process.poll() is not None
            if not ended and time.monotonic() > kill_at:
                self.process.kill()
            try:
                ready, _, _ = select.select(watched, [], [], 0 if ended else 0.2)
                for fd in ready:
                    data = os.read(fd, 1 << 16)
                    if not data:
                        watched.remove(fd)
                    elif fd == self.answers:
                        answer += data
                    else:
                        self.send_response(
                            self.iopub_socket,
                            "stream",
                            {"name": names[fd], "text": decoders[fd].decode(data)},
                        )
            except KeyboardInterrupt:
                # The process is in this one's group, and has had the signal too.
                kill_at = min(kill_at, time.monotonic() + KILL_WAIT)
                continue
            if ended:
                last_looks = last_looks - 1 if ready else 0
        return dict(json.loads(answer)) if answer.endswith(b"\n") else self.replace_process()

    def replace_process(self) -> dict[str, Any]:
        status = self.process.wait()
        os.close(self.orders)
        os.close(self.answers)
        self.variables = Variables()
        self.spawn()
        return {
            "error": {
                "ename": "Exited",
                "evalue": f"it exited with {status}, and its variables are gone",
                "traceback": [],
            }
        }


def discard(fd: int) -> None:
    """Keeps a background process from blocking on its output between cells."""
    if not os.read(fd, 1 << 16):
        asyncio.get_running_loop().remove_reader(fd)


def write_bash(cell: Path, code: str, lasting: dict[str, str], passing: dict[str, str]) -> None:
    """Writes a cell, and the one that puts its variables back."""
    before, after = [], []
    for name, value in lasting.items():
        if name.isidentifier():
            before.append(f"export {name}={shlex.quote(value)}")
    for name, value in passing.items():
        if name.isidentifier():
            before.append(
                f"__warren_had_{name}=$(declare -p {name} 2>/dev/null); export {name}={shlex.quote(value)}"
            )
            after.append(f'unset {name}; eval "$__warren_had_{name}"; unset __warren_had_{name}')
    cell.write_text("".join(f"{command}; " for command in before) + code + "\n")
    cell.with_suffix(".after").write_text("\n".join(after))


if __name__ == "__main__":
    IPKernelApp.launch_instance(["-f", sys.argv[2]], kernel_class=Relay, capture_fd_output=False)
