package e2e

import (
	"errors"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// usage measures the one sandbox of the user's that runs.
func (u *user) usage() warren.SandboxUsage {
	u.t.Helper()
	report, err := u.Usage(u.t.Context(), client.UsageQuery{})
	if err != nil || len(report.Items) != 1 {
		u.t.Fatalf("usage: %+v, %v", report, err)
	}
	return report.Items[0]
}

func TestWatchingShowsWhatASandboxTakes(t *testing.T) {
	t.Parallel()
	n := commonNode(t)
	u := newUser(t, n)
	sb, c := u.create(client.SandboxSpec{Name: "watched"}), u.cli()
	before := u.usage()
	u.sh(sb, "head -c 32M /dev/zero >/dev/shm/held && dd if=/dev/urandom of=/srv/kept bs=1M count=4 conv=fsync")
	after := u.usage()
	if cpus, ok := after.CPUsSince(before); !ok || cpus <= 0 || cpus > 3 || after.MemUsedBytes-before.MemUsedBytes < 24<<20 ||
		after.MemUsedBytes > sb.MemBytes/4 || after.FSUsedBytes-before.FSUsedBytes < 3<<20 || after.Shape != sb.Shape {
		t.Errorf("before some work %+v, and after it %+v", before, after)
	}
	newUser(t, n).expect("GET", "/v1/usage", "", 200, `"items":[]`)

	contains(t, c.ok("top"), "CPU", "watched", "%", "MiB of 2 GiB")
	testenv.Equal(t, "with --json", decode[warren.UsageReport](t, c.ok("top", "--json")).Items[0].ID, sb.ID)
	// script gives it a terminal.
	live := exec.CommandContext(t.Context(), "script", "-qec", "exec "+filepath.Join(testenv.Bin(t), "warren")+" top", "/dev/null")
	live.Env = c.env
	keys, keysErr := live.StdinPipe()
	terminal, err := live.StdoutPipe()
	must(t, errors.Join(keysErr, err, live.Start()))
	// Only a second frame can have a load.
	for drawn := new(strings.Builder); !strings.Contains(drawn.String(), "%"); {
		_, err := io.CopyN(drawn, terminal, 1)
		must(t, err)
	}
	_, _ = io.WriteString(keys, "\x03")
	rest, _ := io.ReadAll(terminal)
	must(t, live.Wait())
	contains(t, string(rest), "\x1b[?25h\x1b[?1049l")

	run := prefix + "/" + sb.ID + "/execute"
	testenv.Equal(t, "the client's id", u.call("POST", run, `{"argv":["true"]}`, "X-Request-Id", "trace-1").header.Values("X-Request-Id"), []string{"trace-1"})
	metrics := u.expect("GET", "/metrics", "", 200, "warren_ready 1\n")
	if metrics.header.Get("X-Request-Id") == "" || strings.Contains(metrics.body, "start_duration_seconds_count 0\n") || strings.Contains(metrics.body, "warren_max_vcpus 0\n") {
		t.Errorf("there is no id, no start or no capacity in %+v", metrics)
	}
}
