"""What the examples share about the chat model: choosing it, and reading code in its replies."""

import argparse
import os
import re


def parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    default = os.environ.get("MODEL")
    parser.add_argument(
        "--model",
        default=default,
        required=not default,
        help="PROVIDER:NAME, as LangChain's init_chat_model takes it (default: $MODEL)",
    )
    return parser


def code_in(reply: str) -> str:
    """Return the first fenced block of a reply, or all of it if there is none."""
    block = re.search(r"```[^\n]*\n(.*?)```", reply, re.DOTALL)
    return (block[1] if block else reply).strip()
