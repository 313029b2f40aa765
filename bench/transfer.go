package bench

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/node/vmm"
)

const streamPort = 2000

// transferred is what one transfer took, of the hypervisor and of the node.
type transferred struct {
	took             time.Duration
	hypervisor, node counts
}

// transfers are those of one size, to and from one sandbox.
type transfers struct {
	node *nodeproc.Node
	sb   warren.Sandbox
	size int64
}

// measureTransfer compares uploads and downloads with raw streams on the guest's vsock, and watches the node's peak memory.
func measureTransfer(ctx context.Context, r *rig, m *Measure) error {
	if r.FileSize == 0 {
		return skipped("--file-size is 0")
	}
	node, err := r.node(ctx)
	if err != nil {
		return err
	}
	t := transfers{node: node, size: r.FileSize}
	if t.sb, err = node.Admin.CreateSandbox(ctx, client.SandboxSpec{IdleTTLSeconds: new(0)}); err != nil {
		return err
	}
	names := []string{"An upload", "A download"}
	sides := []func() (transferred, error){t.timed(ctx, t.upload), t.timed(ctx, t.download)}
	if r.usesKVM() {
		if err := t.serveStreams(ctx); err != nil {
			return err
		}
		names = append(names, "A raw stream in", "A raw stream out", "A raw stream into a synced file", "A raw stream out of a file")
		for _, way := range []string{"take", "send", "store", "load"} {
			sides = append(sides, t.timed(ctx, func(ctx context.Context) error { return t.stream(ctx, way) }))
		}
	}
	if err := node.ResetPeakMemory(); err != nil {
		return err
	}
	before, err := node.PeakMemory()
	if err != nil {
		return err
	}
	samples, err := allInTurn(r.Rounds, sides...)
	if err != nil {
		return err
	}
	peak, err := node.PeakMemory()
	if err != nil {
		return err
	}
	var speeds []float64
	for i, name := range names {
		speeds = append(speeds, t.show(m, name, samples[i], i < 2))
	}
	if r.usesKVM() {
		m.atLeast("An upload against a raw stream", speeds[0]/speeds[2], 0.8, ratio)
		m.atLeast("A download against a raw stream", speeds[1]/speeds[3], 0.8, ratio)
	}
	m.atMost("The growth of the node's memory", inMiB(peak-before), 64, mib)
	return nil
}

func (t transfers) show(m *Measure, name string, samples []transferred, throughNode bool) (speed float64) {
	var (
		speeds           []float64
		hypervisor, node []counts
	)
	for _, s := range samples {
		speeds = append(speeds, inMiB(t.size)/s.took.Seconds())
		hypervisor, node = append(hypervisor, s.hypervisor), append(node, s.node)
	}
	speed = m.values(name, "MiB a second", speeds...)
	m.counted("Its hypervisor", hypervisor...)
	if throughNode {
		m.counted("Its node", node...)
	}
	return speed
}

func (t transfers) timed(ctx context.Context, move func(context.Context) error) func() (transferred, error) {
	pid := hypervisorOf(t.node, t.sb)
	return func() (transferred, error) {
		settle()
		hypervisor, node, began := countsOf(pid), callsOf(t.node.PID()), time.Now()
		err := move(ctx)
		return transferred{time.Since(began), countsOf(pid).since(hypervisor), callsOf(t.node.PID()).since(node)}, err
	}
}

func (t transfers) upload(ctx context.Context) error {
	return t.node.Admin.Upload(ctx, t.sb.ID, "/large", &content{size: t.size}, client.UploadOptions{})
}

func (t transfers) download(ctx context.Context) error {
	f, err := t.node.Admin.Download(ctx, t.sb.ID, "/large")
	if err != nil {
		return err
	}
	defer f.Close()
	want := &content{size: t.size}
	if _, err := io.CopyBuffer(want, struct{ io.Reader }{f}, make([]byte, chunkBytes)); err != nil {
		return err
	}
	if want.at != t.size {
		return fmt.Errorf("%d bytes came back of %d", want.at, t.size)
	}
	return nil
}

func (t transfers) serveStreams(ctx context.Context) error {
	w := inSandbox(t.node, t.sb)
	if err := w.putLoad(ctx); err != nil {
		return err
	}
	_, err := w.work(ctx, fmt.Sprint(loadCommand, "streams ", streamPort, " /raw >/dev/null"))
	return err
}

// stream moves the bytes in one of the ways that the load script knows, straight through the hypervisor's socket.
func (t transfers) stream(ctx context.Context, way string) error {
	conn, err := vmm.Dir(workDir(t.node, t.sb)).Connect(ctx, vsockSocket)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	in := bufio.NewReaderSize(conn, chunkBytes)
	for _, step := range []struct {
		say   string
		until byte
	}{{fmt.Sprintln("CONNECT", streamPort), '\n'}, {fmt.Sprintln(way, t.size), '.'}} {
		if _, err := io.WriteString(conn, step.say); err != nil {
			return err
		}
		if _, err := in.ReadString(step.until); err != nil {
			return err
		}
	}
	if way == "take" || way == "store" {
		_, err = io.Copy(conn, &content{size: t.size})
	} else {
		_, err = in.Discard(int(t.size))
	}
	if err != nil {
		return err
	}
	_, err = in.ReadByte()
	return err
}

// pattern is repeated to make a file. Its length is a prime, so a chunk that is out of place doesn't match.
var pattern = func() []byte {
	random := make([]byte, 1_000_003)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	return random
}()

// content is a file's, which costs almost nothing to make. It is read, or it checks what is written to it.
type content struct{ at, size int64 }

// next moves past up to n bytes, and returns them.
func (c *content) next(n int) []byte {
	part := pattern[c.at%int64(len(pattern)):]
	part = part[:min(int64(len(part)), int64(n), c.size-c.at)]
	c.at += int64(len(part))
	return part
}

func (c *content) Read(p []byte) (int, error) {
	if c.at == c.size {
		return 0, io.EOF
	}
	return copy(p, c.next(len(p))), nil
}

func (c *content) WriteTo(w io.Writer) (int64, error) {
	for c.at < c.size {
		if _, err := w.Write(c.next(chunkBytes)); err != nil {
			return c.at, err
		}
	}
	return c.at, nil
}

func (c *content) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		want := c.next(len(rest))
		if len(want) == 0 || !bytes.HasPrefix(rest, want) {
			return 0, errors.New("the file came back changed")
		}
		rest = rest[len(want):]
	}
	return len(p), nil
}
