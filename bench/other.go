package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// other is a program that Warren is compared with.
type other struct {
	// version has its name too.
	version string
	dir     string
	stop    func()
}

var versionNumber = regexp.MustCompile(`\d+\.\d+(\.\d+)?`)

// startOther runs a program in a directory of its own, which has the file "config". It returns once
// that listens at the address, which is a socket in the directory unless it has a port.
func startOther(ctx context.Context, r *rig, address, config, versionFlag, program string, args ...string) (o other, err error) {
	if _, err := exec.LookPath(program); err != nil {
		return o, skipped(program + " is not on PATH")
	}
	said, _ := exec.CommandContext(ctx, program, versionFlag).Output()
	o.version = strings.TrimSpace(program + " " + string(versionNumber.Find(said)))
	if o.dir, err = os.MkdirTemp(r.Dir, program+"-"); err != nil {
		return o, err
	}
	config = strings.ReplaceAll(config, "$DIR", o.dir)
	if err := os.WriteFile(filepath.Join(o.dir, "config"), []byte(config), 0o600); err != nil {
		return o, err
	}
	log, err := os.Create(filepath.Join(o.dir, "log"))
	if err != nil {
		return o, err
	}
	defer log.Close()
	ctx, cancel := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = o.dir
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.Env = []string{"HOME=" + o.dir, "PATH=" + os.Getenv("PATH")}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	if err := cmd.Start(); err != nil {
		cancel()
		return o, err
	}
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		cancel()
		close(ended)
	}()
	o.stop = func() {
		cancel()
		<-ended
	}
	kind := "tcp"
	if !strings.Contains(address, ":") {
		kind = "unix"
		address = filepath.Join(o.dir, address)
	}
	deadline := time.Now().Add(5 * time.Minute)
	for ctx.Err() == nil && time.Now().Before(deadline) {
		if conn, err := net.Dial(kind, address); err == nil {
			return o, conn.Close()
		}
		time.Sleep(50 * time.Millisecond)
	}
	o.stop()
	output, err := os.ReadFile(log.Name())
	return o, errors.Join(fmt.Errorf("%s didn't start: %.2000s", program, output), err)
}

// freeAddress returns one on loopback that was free just now.
func freeAddress() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		// Whatever uses it says why.
		return "127.0.0.1:0"
	}
	defer listener.Close()
	return listener.Addr().String()
}
