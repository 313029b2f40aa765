"""What a Python kernel shows besides IPython's usual formats."""

import functools
import json
import os
import sys
from typing import Any

from IPython.core.formatters import BaseFormatter, JSONFormatter
from IPython.display import display
from PIL.Image import Image
from traitlets import ObjectName, Unicode

# A larger table is shown only as text and HTML.
MAX_CELLS = 100_000


class DataFormatter(BaseFormatter):  # type: ignore[misc]
    format_type = Unicode("e2b/data")
    print_method = ObjectName("_repr_e2b_data_")
    _return_type = dict


class ChartFormatter(BaseFormatter):  # type: ignore[misc]
    format_type = Unicode("e2b/chart")
    print_method = ObjectName("_repr_e2b_chart_")
    _return_type = dict

    def __call__(self, value: Any) -> Any:
        # matplotlib's setup forgets every formatter that is registered for its figures.
        module = sys.modules.get("matplotlib.figure")
        if module is None or not isinstance(value, module.Figure):
            return None
        # Importing matplotlib takes seconds, which a kernel that never plots should not pay.
        from warren_charts import chart_of

        try:
            return chart_of(value)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            # The picture is still shown.
            return None


class PlainJSONFormatter(JSONFormatter):  # type: ignore[misc]
    def __call__(self, value: Any) -> Any:
        if type(value) not in (dict, list):
            return super().__call__(value)
        try:
            return json.loads(json.dumps(value, allow_nan=False))
        except (RecursionError, TypeError, ValueError):
            return None


def columns_of(frame: Any) -> dict[str, list[Any]] | None:
    if frame.size > MAX_CELLS:
        return None
    columns = {}
    for name, column in frame.items():
        cells = column.to_json(orient="values", date_format="iso", double_precision=15, default_handler=str)
        columns[str(name)] = json.loads(cells)
    return columns


def show_saved_images() -> None:
    """Code often saves a plot and never shows it, and E2B's callers still get the picture."""
    save = Image.save

    @functools.wraps(save)
    def save_and_show(image: Any, fp: Any, *args: Any, **kwargs: Any) -> None:
        save(image, fp, *args, **kwargs)
        if isinstance(fp, str | os.PathLike):
            display(image)

    Image.save = save_and_show


def add_formats(shell: Any) -> None:
    formats = shell.display_formatter
    data = DataFormatter(parent=formats)
    for module in ("pandas", "pandas.core.frame"):
        data.for_type_by_name(module, "DataFrame", columns_of)
    for formatter in (data, ChartFormatter(parent=formats), PlainJSONFormatter(parent=formats)):
        formats.formatters[formatter.format_type] = formatter
    # A string's text is the string itself, as E2B's callers expect.
    plain = formats.formatters["text/plain"]
    plain.for_type(
        str, lambda text, printer, _: printer.text(text if len(printer.stack) == 1 else repr(text))
    )
    show_saved_images()
