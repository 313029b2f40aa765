"""The code interpreter. Both the current package and 2.8 run these."""

import base64

import pytest
from e2b import SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox

PLOT = """
import matplotlib.pyplot as plt
plt.plot([1, 2], [3, 4], label="up")
plt.title("A line")
plt.show()
"""


def create(**options):
    return Sandbox.create(timeout=1800, request_timeout=900, **options)


@pytest.fixture(scope="module")
def sb():
    with create(envs={"OUTER": "o"}) as sandbox:
        yield sandbox


def test_the_kernel_is_running_and_each_sandbox_draws_its_own_numbers(sb):
    assert sb.commands.run("pgrep -cf '[w]arren_python.py'").stdout == "1\n"
    draw = "import random, numpy; [random.random(), numpy.random.rand()]"
    with create() as other:
        assert not set(sb.run_code(draw).results[0].json) & set(other.run_code(draw).results[0].json)


def test_output_streams_and_an_error_keeps_the_variables(sb):
    heard = []
    failed = sb.run_code(
        "x = 21; print('before'); 1 / 0", on_stdout=lambda message: heard.append(message.line)
    )
    assert (heard, failed.error.name) == (["before\n"], "ZeroDivisionError")
    assert sb.run_code("2 * x").text == "42"


def test_variables_of_the_sandbox_last_and_those_of_a_call_do_not(sb):
    show = "import os; os.environ['OUTER'] + os.environ.get('INNER', '-')"
    assert [sb.run_code(show, envs={"INNER": "i"}).text, sb.run_code(show).text] == ["oi", "o-"]


def test_a_table_and_a_plot_come_as_data(sb):
    (table,) = sb.run_code("import pandas; pandas.DataFrame({'a': [1, 2]})").results
    assert table.data == {"a": [1, 2]}
    assert "<table" in table.html
    (plot,) = sb.run_code(PLOT).results
    assert base64.b64decode(plot.png).startswith(b"\x89PNG")
    assert (plot.chart.title, plot.chart.elements[0].points) == ("A line", [(1, 3), (2, 4)])


def test_a_context_has_its_own_variables_and_directory(sb):
    sb.run_code("y = 1")
    context = sb.create_code_context(cwd="/tmp", request_timeout=600)
    assert sb.run_code("import os; os.getcwd(), 'y' in globals()", context=context).text == "('/tmp', False)"


def test_other_languages_keep_their_state(sb):
    sb.run_code("const n: number = await Promise.resolve(6)", language="ts")
    assert sb.run_code("n * 7", language="ts").text == "42"
    sb.run_code("cd /etc", language="bash")
    assert "".join(sb.run_code("pwd", language="bash").logs.stdout) == "/etc\n"
    with pytest.raises(SandboxException, match="no kernel"):
        sb.run_code("1", language="cobol")


def test_a_timeout_interrupts_and_a_dead_kernel_is_replaced(sb):
    sb.run_code("z = 1")
    with pytest.raises(TimeoutException):
        sb.run_code("import time; time.sleep(6000)", timeout=2)
    assert sb.run_code("z").text == "1"
    assert sb.run_code("import os; os._exit(1)").error.name == "KernelDied"
    assert sb.run_code("z").error.name == "NameError"


def time_out(sandbox, code, language):
    sandbox.run_code("", language=language)
    with pytest.raises(TimeoutException):
        sandbox.run_code(code, language=language, timeout=3)


def test_an_interrupt_ends_all_of_a_bash_cell(sb):
    time_out(sb, "kept=1; f() { sleep 6000; kept=2; }; f; kept=3; while :; do f; done", "bash")
    assert sb.run_code("echo $kept; continue", language="bash").logs.stdout == ["1\n"]


def test_a_background_process_can_write_between_cells(sb):
    sb.run_code("(sleep 1; head -c 1000000 /dev/zero; touch /tmp/written) &", language="bash")
    sb.commands.run("until [ -e /tmp/written ]; do sleep 0.2; done", timeout=300)


def test_javascript_imports_and_outlasts_a_busy_loop(sb):
    time_out(sb, "while (true) {}", "js")
    code = (
        "import os from 'node:os'; os.EOL + (await import('node:path')).sep + typeof (await import('acorn'))"
    )
    assert sb.run_code(code, language="js").text == "\n/object"


def test_code_that_ignores_its_interrupt_loses_its_kernel_at_the_next_timeout(sb):
    time_out(sb, "import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(6000)", "python")
    with pytest.raises(TimeoutException):
        sb.run_code("never = 1", timeout=20)
    assert sb.run_code("never").error.name == "NameError"
