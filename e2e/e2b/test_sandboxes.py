"""A sandbox's life, its ports and its network."""

import os

import pytest
from e2b import ALL_TRAFFIC, NotFoundException, Sandbox, SandboxException, SandboxQuery, Secret
from helpers import eventually, sh, visit

SERVER = """perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 9);
while ($c = $s->accept) { 1 while <$c> =~ /\\S/; print $c "HTTP/1.0 200 OK\\r\\n\\r\\npid $$"; close $c }'"""


def serve(sandbox, **headers):
    sandbox.commands.run(SERVER, background=True, timeout=0).disconnect()
    return eventually(lambda: (page := visit(sandbox, 8000, **headers)).is_success and page.text)


def state_of(sandbox):
    try:
        return sandbox.get_info().state.value
    except NotFoundException:
        return "gone"


def test_a_process_lives_through_a_pause_a_fork_and_a_snapshot(create):
    sb = create(metadata={"job": "a&b=c d"})
    page = serve(sb)
    sb.pause()
    found = Sandbox.list(SandboxQuery(metadata={"job": "a&b=c d"})).next_items()
    assert [(info.sandbox_id, info.state.value) for info in found] == [(sb.sandbox_id, "paused")]
    assert not sb.is_running()
    assert visit(sb, 8000).status_code == 502
    assert visit(Sandbox.connect(sb.sandbox_id, timeout=1800), 8000).text == page

    (child,) = sb.fork(timeout=1800)
    assert visit(child, 8000).text == page
    assert child.kill()
    assert not child.kill()

    snapshot = sb.create_snapshot()
    assert visit(create(snapshot.snapshot_id), 8000).text == page
    assert Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_a_timeout_deletes_a_busy_sandbox(create):
    sb = create()
    busy = sb.commands.run("sleep 600", background=True, timeout=0)
    assert eventually(sb.get_metrics)[0].mem_total > 0
    sb.set_timeout(1)
    with pytest.raises(SandboxException, match="killed or reached its end of life"):
        busy.wait()
    eventually(lambda: state_of(sb) == "gone")


def test_traffic_wakes_a_sandbox_that_paused_itself_only_with_its_token(create):
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    sb = create(lifecycle=lifecycle, network={"allow_public_traffic": False})
    token = {"E2B-Traffic-Access-Token": sb.traffic_access_token}
    page = serve(sb, **token)
    sb.set_timeout(1)
    eventually(lambda: state_of(sb) == "paused")
    assert visit(sb, 8000).status_code == 403
    assert state_of(sb) == "paused"
    assert visit(sb, 8000, **token).text == page


def test_a_rule_adds_a_secret_that_the_guest_never_sees(create):
    site, other = os.environ["TEST_SITE"], os.environ["TEST_OTHER_SITE"]
    Secret.create("token", os.environ["TEST_SECRET"])
    rule = {"transform": {"headers": {"Authorization": "Bearer ${e2b.secrets.token}"}}}
    sb = create(network={"allow_out": [site], "deny_out": [ALL_TRAFFIC], "rules": {site: [rule]}})
    answer = sh(sb, f"curl -sS https://{site}/allowed; curl -sS https://{other}/denied; true")
    assert "site over" in answer
    assert os.environ["TEST_SECRET"] not in answer
    sb.update_network({"allow_out": [other], "deny_out": [ALL_TRAFFIC]})
    sh(sb, f"curl -sS https://{site}/denied; curl -sS https://{other}/allowed")


def test_what_is_not_served_is_refused_by_name(create):
    with pytest.raises(SandboxException, match="allowOut"):
        create(network={"allow_out": ["192.0.2.1"], "deny_out": ["192.0.2.0/24"]})
    with pytest.raises(SandboxException, match='"absent" does not exist'):
        create("absent")
