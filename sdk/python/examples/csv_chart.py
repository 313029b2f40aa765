"""An agent turns a CSV file into an SVG chart, in a Python process that keeps its variables.

The sandbox is paused between requests, and the process goes on where it was.
"""

import sys
import threading
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.tools import BaseTool, tool
from langsmith.sandbox import Sandbox

import chat
from warren_sandbox import Warren

HERE = Path(__file__).parent
PROMPT = """You analyse /srv/data.csv with the python tool. It has only the standard library.
Draw a chart by writing SVG to /srv/chart.svg."""
REQUESTS = ["Load the data, and say what stands out.", "Draw that as a bar chart."]


def start_kernel(sandbox: Sandbox) -> BaseTool:
    sandbox.write("/srv/kernel.py", (HERE / "kernel.py").read_bytes())
    sandbox.run(
        "python3 /srv/kernel.py >/tmp/kernel.log 2>&1 & until [ -S /tmp/kernel.sock ]; do sleep .1; done"
    )
    # A model may ask for several cells at once.
    one_at_a_time = threading.Lock()

    @tool
    def python(code: str) -> str:
        """Run Python and return what it prints. Variables last from one call to the next."""
        with one_at_a_time:
            sandbox.write("/tmp/cell.py", code)
            result = sandbox.run(
                "curl -sS --unix-socket /tmp/kernel.sock --data-binary @/tmp/cell.py localhost"
            )
        return result.stdout + result.stderr

    return python


def main() -> None:
    parser = chat.parser(__doc__)
    parser.add_argument("--csv", type=Path, default=HERE / "sales.csv")
    parser.add_argument("--output", type=Path, default=Path("chart.svg"))
    parser.add_argument("requests", nargs="*", default=REQUESTS, help="what to ask, in turn")
    args = parser.parse_args()
    model = init_chat_model(args.model)

    with Warren() as warren, warren.sandbox() as sandbox:
        sandbox.write("/srv/data.csv", args.csv.read_bytes())
        agent = create_agent(model, [start_kernel(sandbox)], system_prompt=PROMPT)

        messages: list[Any] = []
        for request in args.requests:
            # While a person thinks of what to ask, the sandbox needs no memory. The next cell wakes it.
            warren.pause(sandbox)
            messages.append({"role": "user", "content": request})
            messages = agent.invoke({"messages": messages})["messages"]
            print(messages[-1].text)

        if not sandbox.run("test -s /srv/chart.svg").success:
            sys.exit("The agent drew no chart.")
        args.output.write_bytes(sandbox.read("/srv/chart.svg"))
        print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
