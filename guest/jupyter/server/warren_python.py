"""IPython's kernel, with the sandbox's variables, and with tables and plots as data."""

import io
import os
import random
import sys
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from warren_formats import add_formats
from warren_variables import Variables


class Kernel(IPythonKernel):  # type: ignore[misc]
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.variables = Variables()
        self.seeded = False

    async def execute_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        self.seed()
        lasting, passing = self.variables.of(parent)
        os.environ.update(lasting)
        before = {name: os.environ.get(name) for name in passing}
        os.environ.update(passing)
        try:
            await super().execute_request(stream, ident, parent)
        finally:
            for name, value in before.items():
                os.environ.pop(name, None)
                if value is not None:
                    os.environ[name] = value

    def seed(self) -> None:
        """Every sandbox of the snapshot would otherwise draw the same numbers."""
        if self.seeded:
            return
        self.seeded = True
        random.seed()
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()


def warm() -> None:
    """Loads what most code needs into the memory that sandboxes share."""
    import pandas
    from matplotlib.figure import Figure

    pandas.DataFrame({"a": [1.0]}).to_html()
    figure = Figure()
    figure.subplots().plot([1, 2])
    figure.savefig(io.BytesIO(), format="png")
    import matplotlib.pyplot  # noqa: F401


if __name__ == "__main__":
    app = IPKernelApp.instance(kernel_class=Kernel)
    # History would be a database that every clone has open.
    app.initialize(["-f", sys.argv[2], "--HistoryManager.enabled=False"])
    add_formats(app.shell)
    app.iopub_thread.socket.sndhwm = 0
    if os.environ.pop("WARREN_WARM", None):
        warm()
    app.start()
