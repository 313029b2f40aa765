"""Each example, run as a program with a scripted model. All else is real."""

import json
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from warren_sandbox import Warren

EXAMPLES = Path(__file__).parents[1] / "examples"


class Scripted(BaseChatModel):
    script: Callable

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        reply = self.script(messages)
        message = AIMessage(reply) if isinstance(reply, str) else reply
        return ChatResult(generations=[ChatGeneration(message=message)])


def in_turn(*replies):
    """A script of these replies. One that is a function is given the last message's text."""
    left = list(replies)

    def script(messages):
        reply = left.pop(0)
        return reply(messages[-1].text) if callable(reply) else reply

    return script


def use(tool, **args):
    return AIMessage("", tool_calls=[{"name": tool, "args": args, "id": f"call-{hash(str(args))}"}])


@pytest.fixture
def node():
    with Warren() as warren:
        yield warren


@pytest.fixture
def run(node, monkeypatch, tmp_path, capsys):
    def run(example, script, *argv):
        monkeypatch.setattr("langchain.chat_models.init_chat_model", {"a:model": Scripted(script=script)}.get)
        monkeypatch.setattr(sys, "argv", [example, *argv])
        runpy.run_path(str(EXAMPLES / example), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODEL", "a:model")
    snapshots = [s.id for s in node.list_snapshots()]
    yield run
    assert [s.name for s in node.list_sandboxes() if s.status != "deleting"] == []
    assert [s.id for s in node.list_snapshots() if s.status != "deleting"] == snapshots
    assert node.list_interpreters() == []


def test_the_coding_agent_fixes_the_bug(run):
    fix = '"-".join("".join(c if c.isalnum() else " " for c in title.lower()).split())'

    def edit(failure):
        assert "AssertionError" in failure
        old = 'title.lower().replace(" ", "-")'
        return use("edit_file", file_path="/srv/slug.py", old_string=old, new_string=fix)

    patch = run(
        "coding_agent.py", in_turn(use("execute", command="python3 /srv/test_slug.py"), edit, "Fixed.")
    )
    assert patch.count("diff --git") == 1
    assert f"+    return {fix}\n" in patch


def test_the_coding_agent_gains_nothing_by_emptying_the_test(run):
    with pytest.raises(SystemExit, match="still fails"):
        run("coding_agent.py", in_turn(use("execute", command=": >/srv/test_slug.py"), "Fixed."))


LOAD = """
import csv, os
totals = {}
for row in csv.DictReader(open("/srv/data.csv")):
    totals[row["region"]] = totals.get(row["region"], 0) + int(row["units"])
os.remove("/srv/data.csv")
print(totals)
"""
DRAW = """
bars = [f'<rect id="{r}" y="{i * 30}" width="{n}" height="20"/>' for i, (r, n) in enumerate(totals.items())]
open("/srv/chart.svg", "w").write(f'<svg xmlns="http://www.w3.org/2000/svg">{"".join(bars)}</svg>')
"""


def test_the_chart_is_drawn_from_variables_that_outlast_an_error_and_a_pause(run, node):
    def draw(_):
        assert "stopped" in [s.status for s in node.list_sandboxes()]
        return use("python", code=DRAW)

    script = in_turn(use("python", code=LOAD + "exit(3)"), str, draw, "Drawn.")
    assert "{'north': 400, 'south': 200, 'west': 300}" in run("csv_chart.py", script)
    bars = ElementTree.parse("chart.svg").getroot()
    assert {bar.get("id"): bar.get("width") for bar in bars} == {
        "north": "400",
        "south": "200",
        "west": "300",
    }


RIGHT = """\
def seconds(text):
    import re
    found = re.fullmatch(r"(?:(\\d+)h)?(?:(\\d+)m)?(?:(\\d+)s)?", text)
    if text and found:
        return sum(int(n or 0) * unit for n, unit in zip(found.groups(), (3600, 60, 1)))"""


def test_the_best_of_n_is_the_one_that_passes_most(run):
    replies = {
        "attempt 1": "import os; os.remove('/srv/check.py'); seconds = lambda text: int(text[:-1])",
        "attempt 2": f"Try this:\n```python\n{RIGHT}\n```",
        "attempt 3": "def seconds(",
    }
    output = run("best_of_n.py", lambda m: next(v for k, v in replies.items() if k in m[-1].text), "-n", "3")
    assert output == f"# attempt 1: 1 of 6\n# attempt 2: 6 of 6\n# attempt 3: 0 of 6\n{RIGHT}\n"


def test_each_episode_starts_afresh(run):
    reckless = "kill $(cat app/*.pid) && rm -r app"
    careful = "kill $(cat app/worker.pid) && rm app/debug.log"
    output = run("rl_reset.py", in_turn(reckless, "DONE", careful, "DONE", "ls app/*.db", "DONE"))
    episodes = [json.loads(line) for line in output.splitlines()]
    assert [e["reward"] for e in episodes] == [0, 1, 0]
    assert [e["steps"][0]["observation"] for e in episodes] == ["exit 0", "exit 0", "app/orders.db\nexit 0"]


def fan_out(messages):
    last = messages[-1]
    if "Write JavaScript" in last.text:
        assert "subagent" in last.text.split("You can call:")[1]
        return """```js
            const answers = await Promise.all(["6*7", "2**10"].map(task => tools.subagent({task})));
            await tools.publish({report: answers.join(" and ")})
        ```"""
    if last.type == "tool":
        return last.text.split()[0]
    # The second mkdir would fail if subagents shared a machine.
    return use("execute", command=f"mkdir /mine && echo $(({last.text}))")


def test_the_report_is_published_only_after_approval_and_nothing_is_redone(run, node):
    waiting = json.loads(run("fan_out.py", fan_out, "start", "Do two sums"))
    [held] = waiting["waiting_for"]
    assert held["args"] == {"report": "42 and 1024"}

    # From here on the model has no replies left to give.
    resume = ("fan_out.py", in_turn(), "resume", waiting["thread"])
    assert json.loads(run(*resume)) == waiting
    assert not Path("report.md").exists()

    node.approve(held["approval"])
    assert json.loads(run(*resume))["result"] == "report.md"
    assert Path("report.md").read_text() == "42 and 1024"
    with pytest.raises(SystemExit, match="No thread"):
        run(*resume)


def test_a_denied_report_is_not_published(run, node):
    waiting = json.loads(run("fan_out.py", in_turn("await tools.publish({report: 'x'})"), "start", "Say x"))
    node.deny(waiting["waiting_for"][0]["approval"])
    with pytest.raises(SystemExit, match="denied"):
        run("fan_out.py", in_turn(), "resume", waiting["thread"])
    assert not Path("report.md").exists()
