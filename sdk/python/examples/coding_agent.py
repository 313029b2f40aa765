"""A Deep Agent fixes a failing test in a sandbox. Its changes are printed as a patch."""

import sys

from deepagents import create_deep_agent
from deepagents.backends import LangSmithSandbox
from langchain.chat_models import init_chat_model

import chat
from warren_sandbox import Warren

PROJECT = {
    "slug.py": """\
def slug(title):
    return title.lower().replace(" ", "-")
""",
    "test_slug.py": """\
from slug import slug

assert slug("Hello World") == "hello-world"
assert slug("  Fork, pause & restore!  ") == "fork-pause-restore"
""",
}
TEST = "python3 -B /srv/test_slug.py"


def main() -> None:
    args = chat.parser(__doc__).parse_args()
    model = init_chat_model(args.model)

    with Warren() as warren, warren.sandbox() as sandbox:
        for name, text in PROJECT.items():
            sandbox.write(f"/srv/{name}", text)
        sandbox.run("git init -q && echo __pycache__ >.git/info/exclude && git add .", cwd="/srv")

        # The agent's file and shell tools all act in the sandbox. The model's key stays here.
        agent = create_deep_agent(model, backend=LangSmithSandbox(sandbox))
        task = f"`{TEST}` fails. Fix the code in /srv, and leave the test as it is."
        reply = agent.invoke({"messages": [{"role": "user", "content": task}]})["messages"][-1]
        print(reply.text, file=sys.stderr)
        print(sandbox.run("git add --intent-to-add . && git diff", cwd="/srv").stdout, end="")

        # Judge by the original test, whatever the agent says or has done to it.
        sandbox.write("/srv/test_slug.py", PROJECT["test_slug.py"])
        result = sandbox.run(TEST)
        if not result.success:
            sys.exit(f"The test still fails:\n{result.stderr}")


if __name__ == "__main__":
    main()
