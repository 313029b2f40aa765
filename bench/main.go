// Command bench starts a node and measures it, or compares the interpreters with a peer.
// Each target is a ratio within one run, or a bound on memory, so it means the same on any
// machine. It exits with 1 if one is missed. docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/internal/loopfs"
	"github.com/warren-sandbox/warren/internal/nodeproc"
)

func main() {
	var node nodeproc.Node
	flag.StringVar(&node.Bin, "bin", "bin", "the directory that holds warren and warren-guest")
	flag.StringVar(&node.AssetsDir, "assets-dir", assets.DefaultDir, "a directory that warren setup has filled")
	vmm := flag.String("vmm", "auto", "the driver to measure")
	rounds := flag.Int("rounds", 5, "how many cold boots, forks and rounds of interpreters to time; each cold boot comes with three creates")
	only := flag.String("only", "", "measure only these, with commas between: create, transfer, sharing, capture, election, scale")
	python := flag.String("peer", "", "a Python that has quickjs-rs; with it, measure the interpreters against that, and start no node")
	fileSize := bytesize.Size(1 << 30)
	flag.Var(&fileSize, "file-size", "the size of the file to send in and out; 0 skips that")
	flag.Parse()
	node.Args = []string{"--vmm", *vmm, "--boot-timeout", "5m"}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *python != "" {
		err = measureInterpreter(ctx, node.AssetsDir, *python, max(*rounds, 1))
	} else {
		err = run(ctx, &node, max(*rounds, 1), int64(fileSize), *only)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, node *nodeproc.Node, rounds int, fileSize int64, only string) (err error) {
	if node.Dir, err = os.MkdirTemp("", "warren-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(node.Dir)) }()
	unmount, err := loopfs.Mount(node.DataDir(), "xfs", 40<<30)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close(), unmount()) }()
	if err := node.Start(ctx); err != nil {
		return err
	}
	if err := node.AwaitReady(ctx); err != nil {
		return err
	}
	nodes, err := node.Admin.Nodes(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("%s %s, on %d processors and %s\n", nodes[0].VMM, nodes[0].VMMVersion, nodes[0].VCPUs, bytesize.Size(nodes[0].MemBytes))
	measures := []struct {
		name string
		take func() error
	}{
		{"create", func() error { return measureCreate(ctx, node.Admin, rounds) }},
		{"sharing", func() error { return measureSharing(ctx, node) }},
		{"capture", func() error { return measureCapture(ctx, node, nodes[0].VMM, rounds) }},
		{"transfer", func() error { return measureTransfer(ctx, node, fileSize) }},
		{"election", func() error { return measureElection(ctx, node, rounds) }},
		{"scale", func() error { return measureScale(ctx, node.DataDir()) }},
	}
	taken := 0
	for _, m := range measures {
		if (only == "" || slices.Contains(strings.Split(only, ","), m.name)) && (m.name != "transfer" || fileSize > 0) {
			err, taken = errors.Join(err, m.take()), taken+1
		}
	}
	if taken == 0 {
		return fmt.Errorf("--only %s names nothing to measure", only)
	}
	return err
}

// verdict prints how a figure stands against its target.
func verdict(met bool, format string, args ...any) error {
	text := fmt.Sprintf(format, args...)
	if !met {
		fmt.Println("MISSED ", text)
		return errors.New("missed a target: " + text)
	}
	fmt.Println("met    ", text)
	return nil
}
