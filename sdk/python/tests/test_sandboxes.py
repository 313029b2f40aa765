"""Fork, pause, capture and restore, on real machines."""

import pytest
from langsmith.sandbox import ResourceNotFoundError, SandboxClientError, Snapshot, ValidationError

from either import Either


async def start_process(sandbox):
    """Return a command that succeeds only while the new process lives."""
    pid = (await sandbox.run("sleep 1234 >/dev/null 2>&1 & echo $!")).stdout.strip()
    return f"[ $(</proc/{pid}/comm) = sleep ]"


async def test_forks_of_a_paused_sandbox_have_its_processes_and_their_own_disks(warren):
    async with Either(await warren.sandbox()) as parent:
        lives = await start_process(parent)
        await warren.pause(parent.real)
        assert (await warren.get_sandbox(parent.id)).status == "stopped"

        first, second = await warren.fork(parent.name, 2)
        assert type(first) is type(parent.real)
        assert len({parent.id, first.id, second.id}) == 3
        async with Either(first) as a, Either(second) as b:
            assert (await a.run(f"{lives} && touch /mine")).success
            assert (await b.run(f"{lives} && [ ! -e /mine ]")).success
        assert [s.id for s in await warren.list_sandboxes() if s.status != "deleting"] == [parent.id]

        with pytest.raises(ValidationError, match="256") as refused:
            await warren.fork(parent.real, 257)
        assert refused.value.field == "count"


async def test_a_restore_brings_back_processes_and_files(warren):
    async with Either(await warren.sandbox()) as sandbox:
        lives = await start_process(sandbox)
        snapshot = await warren.capture_memory(sandbox.real, sandbox.name, tag="clean")
        assert isinstance(snapshot, Snapshot)
        assert snapshot.status == "ready"
        await sandbox.write("/later", "")

        restored = await warren.restore(
            sandbox.real, snapshot if warren.is_async else f"{sandbox.name}:clean"
        )
        assert (type(restored), restored.id) == (type(sandbox.real), sandbox.id)
        assert (await sandbox.run(f"{lives} && [ ! -e /later ]")).success

        # The default snapshot has no memory to insist on.
        with pytest.raises(SandboxClientError, match="memory"):
            await warren.restore(sandbox.real, "system/default", restore_memory=True)
        with pytest.raises(ResourceNotFoundError, match="absent"):
            await warren.restore(sandbox.real, "absent")
    await warren.delete_snapshot(snapshot.id)
