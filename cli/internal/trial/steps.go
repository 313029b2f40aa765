package trial

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc/holder"
)

const (
	// stateFile is on a guest's writable disk.
	stateFile = "/root/doctor"
	// checksumFile reads it from the disk, since the page cache comes with the memory. It first
	// looks for the held process, because a question to one that has gone would wait for ever.
	checksumFile = `set -o pipefail
pgrep -x python3 >/dev/null || { echo the running process has gone >&2; exit 1; }
dd if=` + stateFile + ` iflag=direct bs=1M status=none | sha256sum`
)

// boot makes the node's first sandbox, which waits for the template and fails with it.
func (t *trial) boot(ctx context.Context) (string, error) {
	first, err := t.node.CreateSandbox(ctx, client.SandboxSpec{Name: "first", NoWait: true})
	if err != nil {
		return "", err
	}
	if _, err := t.node.WaitSandbox(ctx, first.ID); err != nil {
		return "", err
	}
	err = t.node.DeleteSandbox(ctx, first.ID)
	return "the default image booted, and was saved as a template", err
}

func (t *trial) create(ctx context.Context) (_ string, err error) {
	header := warren.ProxyHeader{Name: "Authorization", ProxyValue: warren.ProxyValue{Type: warren.Opaque, Value: t.server.credential}}
	t.sandbox, err = t.node.CreateSandbox(ctx, client.SandboxSpec{Name: "doctor", Timeout: bootLimit, ProxyConfig: &warren.ProxyConfig{
		AccessControl: warren.AccessControl{AllowList: []string{allowedHost}},
		Rules:         []warren.ProxyRule{{Name: "doctor", MatchHosts: []string{allowedHost}, Headers: []warren.ProxyHeader{header}}},
	}})
	return "a sandbox was cloned from the template", err
}

func (t *trial) command(ctx context.Context) (string, error) {
	input := rand.Text()
	got, err := t.node.Run(ctx, t.sandbox.ID, client.Command{Line: "sha256sum; uname -n >&2; exit 7", Stdin: strings.NewReader(input)})
	if err != nil {
		return "", err
	}
	want := client.Result{Stdout: fmt.Sprintf("%x  -\n", sha256.Sum256([]byte(input))), Stderr: t.sandbox.Name + "\n", ExitCode: 7}
	if got != want {
		return "", fmt.Errorf("the command gave %+v, and should give %+v", got, want)
	}
	return "it read its input, and gave the right output and exit code", nil
}

func (t *trial) egress(ctx context.Context) (string, error) {
	if err := t.reachServer(ctx, t.sandbox); err != nil {
		return "", err
	}
	reply, err := t.fetch(ctx, t.sandbox, unlistedHost, "/")
	switch {
	case t.server.sawStray.Load():
		return "", errors.New("the node let out a connection to a host that is not in the sandbox's allow list")
	case err != nil:
		return "", err
	case !strings.Contains(strings.ToLower(reply), "x-warren-refused: allow_list"):
		return "", fmt.Errorf("a host that is not in the allow list should be refused, and the guest got %.500q", reply)
	}
	return "HTTPS reached doctor's own server, with a credential hidden from the guest; an unlisted host was refused", nil
}

func (t *trial) fork(ctx context.Context) (_ string, err error) {
	if err := holder.Start(ctx, t.node.Client, t.sandbox.ID); err != nil {
		return "", fmt.Errorf("start a process in the sandbox: %w", err)
	}
	t.state, err = t.changeState(ctx, t.sandbox)
	if err != nil {
		return "", err
	}
	children, err := t.node.ForkSandbox(ctx, t.sandbox.ID, 1)
	if err != nil {
		return "", err
	}
	if len(children) != 1 {
		return "", fmt.Errorf("the fork gave %d children, and should give one", len(children))
	}
	child := children[0]
	if err := t.checkState(ctx, child); err != nil {
		return "", fmt.Errorf("the child: %w", err)
	}
	if _, err := t.changeState(ctx, child); err != nil {
		return "", fmt.Errorf("the child: %w", err)
	}
	if err := t.checkState(ctx, t.sandbox); err != nil {
		return "", fmt.Errorf("the parent, after its child's writes: %w", err)
	}
	return "the child has the parent's running process and file, and its writes are its own", nil
}

func (t *trial) pause(ctx context.Context) (_ string, err error) {
	// The fork's capture holds the earlier state, so a resume from that would be noticed.
	t.state, err = t.changeState(ctx, t.sandbox)
	if err != nil {
		return "", err
	}
	if err := t.node.PauseSandbox(ctx, t.sandbox.ID); err != nil {
		return "", err
	}
	now, err := t.node.Sandbox(ctx, t.sandbox.ID)
	if err != nil {
		return "", err
	}
	if !now.Paused {
		return "", fmt.Errorf("the sandbox is %s, and its memory was not saved: %s", now.Status, now.StatusMessage)
	}
	return "the sandbox's memory and disk were saved", nil
}

func (t *trial) resume(ctx context.Context) (string, error) {
	if _, err := t.node.StartSandbox(ctx, t.sandbox.ID); err != nil {
		return "", err
	}
	if err := t.checkState(ctx, t.sandbox); err != nil {
		return "", err
	}
	err := t.reachServer(ctx, t.sandbox)
	return "it has its running process, its file and its network", err
}

func (t *trial) delete(ctx context.Context) (string, error) {
	sandboxes, err := t.node.Sandboxes(ctx, client.Filter{})
	for _, sb := range sandboxes {
		err = errors.Join(err, t.node.DeleteSandbox(ctx, sb.ID))
	}
	return "the sandbox and its child are gone", err
}

// reachServer checks that a guest's request gets to the server with the credential, and
// that the guest finds the credential neither in the server's echo nor in its environment.
func (t *trial) reachServer(ctx context.Context, sb warren.Sandbox) error {
	path := "/" + rand.Text()
	reply, err := t.fetch(ctx, sb, allowedHost, path)
	if err != nil {
		return err
	}
	if !strings.Contains(reply, welcome+path) {
		return fmt.Errorf("the guest should get the server's welcome, and got %.500q", reply)
	}
	environment, err := t.shell(ctx, sb, "env")
	if err != nil {
		return err
	}
	if strings.Contains(reply+environment, t.server.credential) {
		return errors.New("the guest can read the credential that the node adds for it")
	}
	return nil
}

// fetch returns the headers and body that a guest gets over HTTPS.
func (t *trial) fetch(ctx context.Context, sb warren.Sandbox, host, path string) (string, error) {
	return t.shell(ctx, sb, "curl --silent --show-error --include --max-time 100 https://"+host+path)
}

// changeState puts new random bytes in the held process's memory, and in the file.
func (t *trial) changeState(ctx context.Context, sb warren.Sandbox) (state string, _ error) {
	change := fmt.Sprintf("len(data := os.urandom(4 << 20)), open(%q, 'wb').write(os.urandom(1 << 20))", stateFile)
	if _, err := holder.Ask(ctx, t.node.Client, sb.ID, change); err != nil {
		return "", fmt.Errorf("write to the guest's memory and disk: %w", err)
	}
	return t.readState(ctx, sb)
}

// readState returns checksums of the held process's memory, and of the file.
func (t *trial) readState(ctx context.Context, sb warren.Sandbox) (string, error) {
	file, err := t.shell(ctx, sb, checksumFile)
	if err != nil {
		return "", err
	}
	memory, err := holder.Ask(ctx, t.node.Client, sb.ID, "os.getpid(), zlib.crc32(data)")
	if err != nil {
		return "", fmt.Errorf("ask the running process: %w", err)
	}
	return fmt.Sprintf("process %s and file (%s)", memory, strings.TrimSpace(file)), nil
}

func (t *trial) checkState(ctx context.Context, sb warren.Sandbox) error {
	state, err := t.readState(ctx, sb)
	if err != nil {
		return err
	}
	if state != t.state {
		return fmt.Errorf("by their checksums it has %s, and should have %s", state, t.state)
	}
	return nil
}

// shell returns the output of a command that must succeed.
func (t *trial) shell(ctx context.Context, sb warren.Sandbox, line string) (string, error) {
	result, err := t.node.Run(ctx, sb.ID, client.Command{Line: line})
	if err != nil {
		return "", err
	}
	if result.ExitCode != 0 {
		return "", fmt.Errorf("a command in the guest exited with %d: %.500s", result.ExitCode, strings.TrimSpace(result.Stderr))
	}
	return result.Stdout, nil
}
