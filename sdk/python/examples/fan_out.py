"""A model's script fans out subagents, and publishes their findings once a person approves.

    python fan_out.py start "Compare gzip, bzip2 and xz on /usr/bin/python3"
    warren approvals approve ID     # a minute or a week later
    python fan_out.py resume THREAD

Nothing runs in between. The node keeps the script, halfway through an await, and LangGraph keeps
the interpreter's id and the subagents' answers.
"""

import json
import operator
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

from deepagents import create_deep_agent
from deepagents.backends import LangSmithSandbox
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

import chat
from warren_sandbox import Evaluation, Tool, Warren

PROMPT = """Write JavaScript for the task below. Split it among subagents that run at once, and publish
one report of their answers. Top-level await works, and there are no modules. You can call:"""


def takes(name: str) -> dict[str, Any]:
    return {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}


TOOLS: list[Tool] = [
    {
        "name": "subagent",
        "description": "Gives a task to an agent with a Linux machine of its own, and returns its answer.",
        "input_schema": takes("task"),
        "output_schema": {"type": "string"},
    },
    {
        "name": "publish",
        "description": "Publishes a report, and returns where it is.",
        "input_schema": takes("report"),
        "output_schema": {"type": "string"},
        "needs_approval": True,
    },
]


class State(TypedDict, total=False):
    task: str
    script: str
    interpreter: str
    answers: Annotated[dict[str, str], operator.or_]
    held: list[dict[str, Any]]
    result: Any
    error: str | None


class Call(TypedDict):
    id: str
    args: dict[str, str]


@dataclass
class Steps:
    """The graph's nodes. Those named for a tool answer one call of it."""

    warren: Warren
    model: BaseChatModel
    output: Path

    def plan(self, state: State) -> State:
        interpreter = self.warren.create_interpreter(tools=TOOLS)
        reply = self.model.invoke(f"{PROMPT}\n{interpreter.declarations()}\nTask: {state['task']}")
        return {"interpreter": interpreter.id, "script": chat.code_in(reply.text)}

    def begin(self, state: State) -> Command[str]:
        return follow(self.warren.get_interpreter(state["interpreter"]).eval(state["script"]))

    def subagent(self, state: Call) -> State:
        with self.warren.sandbox() as sandbox:
            # Its sandbox ends with this step, so there would be nothing to resume its own state in.
            agent = create_deep_agent(self.model, backend=LangSmithSandbox(sandbox), checkpointer=False)
            done = agent.invoke({"messages": [{"role": "user", "content": state["args"]["task"]}]})
        return {"answers": {state["id"]: done["messages"][-1].text}}

    def publish(self, state: Call) -> State:
        self.output.write_text(state["args"]["report"])
        return {"answers": {state["id"]: str(self.output)}}

    def answer(self, state: State) -> Command[str]:
        # The node ignores the answers that it already has.
        return follow(self.warren.get_interpreter(state["interpreter"]).resume(state["answers"]))

    def ask(self, state: State) -> Command[str]:
        interrupt(state["held"])
        # The node has the decision, so resuming the graph can't stand in for one.
        return follow(self.warren.get_interpreter(state["interpreter"]).evaluation(wait_seconds=3))

    def finish(self, state: State) -> None:
        self.warren.get_interpreter(state["interpreter"]).delete()


def follow(evaluation: Evaluation) -> Command[str]:
    """Go wherever the script needs the graph next."""
    if evaluation.pending:
        return Command(
            goto=[Send(call.name, Call(id=call.id, args=call.args)) for call in evaluation.pending]
        )
    if evaluation.status == "waiting":
        held = [{"approval": call.approval_id, "args": call.args} for call in evaluation.held]
        return Command(goto="ask", update={"held": held})
    error = evaluation.error and f"{evaluation.error.kind}: {evaluation.error.message}"
    return Command(goto="finish", update={"result": evaluation.result, "error": error})


def build(steps: Steps) -> StateGraph[State]:
    graph = StateGraph(State)
    for name in ("plan", "begin", "subagent", "publish", "answer", "ask", "finish"):
        graph.add_node(name, getattr(steps, name))
    for edge in [(START, "plan"), ("plan", "begin"), ("subagent", "answer"), ("publish", "answer")]:
        graph.add_edge(*edge)
    return graph


def main() -> None:
    parser = chat.parser(__doc__)
    parser.add_argument("--state", default="fan_out.sqlite", help="where LangGraph keeps its checkpoints")
    parser.add_argument("--output", type=Path, default=Path("report.md"))
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("start").add_argument("task")
    commands.add_parser("resume").add_argument("thread")
    args = parser.parse_args()
    model = init_chat_model(args.model)

    with Warren() as warren, SqliteSaver.from_conn_string(args.state) as saver:
        graph = build(Steps(warren, model, args.output)).compile(checkpointer=saver)
        thread = args.thread if args.command == "resume" else uuid.uuid4().hex[:8]
        config: RunnableConfig = {"configurable": {"thread_id": thread}, "max_concurrency": 4}
        if args.command == "start":
            state = graph.invoke(State(task=args.task), config)
        elif graph.get_state(config).next:
            state = graph.invoke(Command(resume=True), config)
        else:
            sys.exit(f"No thread {thread} is waiting in {args.state}.")

    if "__interrupt__" in state:
        print(json.dumps({"thread": thread, "waiting_for": state["held"]}, indent=2))
    elif state["error"]:
        sys.exit(f"The script failed: {state['error']}")
    else:
        print(json.dumps({"thread": thread, "result": state["result"]}, indent=2))


if __name__ == "__main__":
    main()
