package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc/holder"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// generators is run in the holder. It keeps its own generator fresh with a hook, as docs/guest.md shows.
const generators = `
import mmap, random, signal, ssl

context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

def key_share() -> str:
    sent = ssl.MemoryBIO()
    try:
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="a.test").do_handshake()
    except ssl.SSLWantReadError:
        pass
    hello = sent.read()
    x25519 = hello.rindex(b"\x00\x1d\x00\x20")
    return hello[x25519 + 4 : x25519 + 36].hex()

def draw() -> str:
    return " ".join([key_share(), ssl.RAND_bytes(16).hex(), str(random.getrandbits(128))])

MADV_WIPEONFORK = 18
marked = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE)
marked.madvise(MADV_WIPEONFORK)
marked[0] = 7

signal.signal(signal.SIGUSR1, lambda *_: random.seed())
os.makedirs("/etc/warren/clone.d")
with open("/etc/warren/clone.d/reseed", "w") as hook:
    hook.write(f"#!/bin/sh\nkill -USR1 {os.getpid()}\n")
os.chmod(hook.name, 0o755)
draw()
`

func TestClonesDrawRandomNumbersOfTheirOwn(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	parent := u.create(client.SandboxSpec{MemBytes: 256 << 20})
	must(t, holder.Start(t.Context(), u.Client, parent.ID))
	u.ask(parent, fmt.Sprintf("exec(%q, globals())", generators))
	const bootID, marked = `open("/proc/sys/kernel/random/boot_id").read().strip()`, "marked[0]"
	firstBootID := u.ask(parent, bootID)

	seen := map[string]string{}
	differs := func(who string, sb warren.Sandbox, wantMarked string) {
		t.Helper()
		values := strings.Fields(u.ask(sb, `f'{draw()} {`+bootID+`} {`+marked+`}'`))
		for i, what := range []string{"TLS key share", "RAND_bytes", "number after the hook", "boot_id"} {
			if other := seen[values[i]]; other != "" {
				t.Errorf("%s has the same %s as %s", who, what, other)
			}
			seen[values[i]] = who
		}
		testenv.Equal(t, "the MADV_WIPEONFORK page of "+who, values[4], wantMarked)
	}
	snapshot := u.capture(parent, client.CaptureSpec{Name: "drawn", Memory: true})
	children := u.fork(parent, 2)
	differs("the parent", parent, "7")
	differs("a fork", children[0], "0")
	differs("another fork", children[1], "0")
	differs("a sandbox from a snapshot", u.create(client.SandboxSpec{Snapshot: snapshot.ID}), "0")
	differs("a restored sandbox", u.restore(children[0], snapshot.ID), "0")

	must(t, u.PauseSandbox(t.Context(), parent.ID))
	testenv.Equal(t, "a resumed sandbox, which is no clone", u.ask(parent, `f'{`+bootID+`} {`+marked+`}'`), firstBootID+" 7")
	testenv.Equal(t, "the generation", u.sh(parent, "cat /dev/warren/generation"), firstBootID)
	// A mount over boot_id must not keep programs from making sandboxes of their own.
	u.sh(parent, "unshare --user --map-root-user --pid --fork --mount-proc true")

	u.sh(parent, `printf '#!/bin/sh\necho no seed; exit 3' >/etc/warren/clone.d/reseed`)
	_, err := u.ForkSandbox(t.Context(), parent.ID, 1)
	fails(t, err, nil, "/etc/warren/clone.d/reseed", "exit code 3: no seed")
}
