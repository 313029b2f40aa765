"""A template that is built on the code interpreter's."""

from e2b import Template
from e2b_code_interpreter import Sandbox


def test_a_template_keeps_the_server_and_can_add_a_kernel():
    template = (
        Template()
        .from_template("code-interpreter-v1")
        .run_cmd("python3 -m ipykernel install --name added", user="root")
        .set_user("app")
    )
    Template.build(template, "notebook", request_timeout=900)
    with Sandbox.create("notebook", timeout=1800, request_timeout=900) as sb:
        assert sb.commands.run("whoami").stdout == "app\n"
        assert sb.run_code("6 * 7").text == "42"
        assert sb.run_code("6 * 9", language="added").text == "54"
