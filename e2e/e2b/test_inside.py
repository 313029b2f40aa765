"""Commands and files. Both the current SDK and 2.31 run these."""

import httpx
import pytest
from e2b import (
    CommandExitException,
    FileType,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxException,
    TimeoutException,
)
from helpers import eventually, sh


@pytest.fixture(scope="module")
def sb():
    with Sandbox.create(envs={"OUTER": "o"}, timeout=1800, request_timeout=600) as sandbox:
        yield sandbox


def test_a_command_has_its_user_directory_and_variables(sb):
    assert sh(sb, "echo $(whoami) $PWD $OUTER $INNER", envs={"INNER": "i"}) == "user /home/user o i"
    assert sh(sb, "echo $(whoami) $PWD", user="root", cwd="/tmp") == "root /tmp"
    path = sh(sb, "echo $PATH", envs={"PATH": "/first:/usr/bin:/last"}).split(":")
    assert (path[0], path[-1]) == ("/first", "/last")
    assert sh(sb, "sudo id -u") == "0"
    with pytest.raises(SandboxException, match="no user"):
        sh(sb, "true", user="absent")


def test_a_failed_command_has_its_code_and_output(sb):
    with pytest.raises(CommandExitException) as failure:
        sh(sb, "printf 'é'; printf oops >&2; exit 3")
    assert (failure.value.exit_code, failure.value.stdout, failure.value.stderr) == (3, "é", "oops")


def test_a_command_is_killed_at_its_timeout(sb):
    with pytest.raises(TimeoutException):
        sb.commands.run("sleep 600", timeout=1)
    eventually(lambda: not sb.commands.list())


def test_a_background_process_outlasts_its_connection(sb):
    first = sb.commands.run('read -r line; echo "got $line"', background=True, stdin=True, timeout=0)
    first.disconnect()
    assert [process.pid for process in sb.commands.list()] == [first.pid]
    again = sb.commands.connect(first.pid)
    sb.commands.send_stdin(first.pid, "it\n")
    assert again.wait().stdout == "got it\n"

    sleeper = sb.commands.run("sleep 600", background=True)
    assert sleeper.kill()
    with pytest.raises(CommandExitException):
        sleeper.wait()
    assert not sb.commands.kill(sleeper.pid)


def test_a_terminal_has_its_size(sb):
    terminal = sb.pty.create(PtySize(rows=24, cols=80), timeout=600)
    sb.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    sb.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    shown = []
    terminal.wait(on_pty=shown.append)
    assert b"30 100" in b"".join(shown)


def test_files_are_written_listed_moved_and_removed(sb):
    data = bytes(range(256)) * 1000
    assert sb.files.write("work/a b/é.bin", data).path == "/home/user/work/a b/é.bin"
    assert sb.files.read("~/work/a b/é.bin", format="bytes") == data
    sb.files.write_files([{"path": "work/1", "data": "one"}, {"path": "work/2", "data": ""}])
    assert sb.files.make_dir("work/dir")
    assert not sb.files.make_dir("work/dir")
    sb.files.rename("work/1", "work/dir/1")
    assert sorted(entry.name for entry in sb.files.list("work", depth=2)) == ["1", "2", "a b", "dir", "é.bin"]
    info = sb.files.get_info("work/dir/1")
    assert (info.type, info.size, info.owner) == (FileType.FILE, 3, "user")
    sb.files.remove("work")
    assert not sb.files.exists("work")
    with pytest.raises(NotFoundException):
        sb.files.read("work/2")


def test_a_watch_sees_a_write(sb):
    sb.files.make_dir("watched/deep")
    watch = sb.files.watch_dir("watched", recursive=True)
    sb.files.write("watched/deep/new", "x")
    assert ("deep/new", "write") in [(event.name, event.type.value) for event in watch.get_new_events()]
    watch.stop()


def test_a_signed_url_allows_one_thing(sb):
    httpx.post(sb.upload_url("signed"), files={"file": b"content"}).raise_for_status()
    url = sb.download_url("signed", use_signature_expiration=600)
    assert httpx.get(url).text == "content"
    assert httpx.get(url.replace("path=signed", "path=/etc/passwd")).status_code == 401
    assert httpx.post(url, files={"file": b"other"}).status_code == 401
