import pytest
from langsmith.sandbox import SandboxClientError


async def test_code_keeps_its_variables_and_gives_its_plots(warren):
    sb = await warren.create_sandbox(snapshot="system/jupyter", timeout=900)
    first = await warren.run_code(
        sb, "import os; x = int(os.environ['X']); print('a\u2028b')", env={"X": "21"}
    )
    assert (first.stdout, first.text, first.error) == ("a\u2028b\n", None, None)

    stuck = await warren.run_code(sb.name, "while True: pass", timeout=1)
    assert stuck.error.name == "TimeoutError"

    plotted = await warren.run_code(sb, "import matplotlib.pyplot as plt; plt.plot([x]); plt.show(); 2 * x")
    assert plotted.text == "42"
    assert [image[:4] for image in plotted.images] == [b"\x89PNG"]
    await warren.delete_sandbox(sb.name)


async def test_a_sandbox_with_no_kernel_says_which_snapshot_has_one(warren):
    sb = await warren.create_sandbox()
    with pytest.raises(SandboxClientError, match="system/jupyter"):
        await warren.run_code(sb, "1")
    await warren.delete_sandbox(sb.name)
