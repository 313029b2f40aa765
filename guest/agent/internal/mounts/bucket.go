package mounts

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// probeWait allows for a person's approval, and for the commit that lets a new guest out.
	probeWait = 2 * time.Minute
	// restartWait is the pause before an rclone that has ended is started again.
	restartWait = 3 * time.Second
	pollEvery   = 50 * time.Millisecond

	// remote is part of the cache's paths, so it never changes. Any --s3 flag would have rclone add a hash to it.
	remote = "bucket"
	// rcloneConfig has no credentials: the node adds them.
	rcloneConfig = `[` + remote + `]
type = s3
provider = %s
endpoint = http://%s:%d
force_path_style = true
no_check_bucket = true
list_version = 1
directory_markers = true
upload_concurrency = 2
`
)

// bucket is a mount that rclone serves.
type bucket struct {
	wire.Mount
	dir  string
	port int

	// pid is zero while rclone isn't running.
	pid atomic.Int32
	// lastError is the last that rclone logged.
	lastError atomic.Pointer[string]
}

func (b *bucket) in(name string) string { return filepath.Join(b.dir, name) }

// start mounts the bucket even if that can't be reached now, and then returns why not.
func (b *bucket) start() error {
	if err := needTool(wire.RclonePath); err != nil {
		return err
	}
	if err := b.prepare(); err != nil {
		return err
	}
	probed := make(chan error, 1)
	go func() { probed <- b.probe() }()
	exit, err := b.mount()
	go b.keepMounted(exit)
	probeErr := <-probed
	return cmp.Or(probeErr, err)
}

func (b *bucket) prepare() error {
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	if err := os.MkdirAll(b.Path, 0o755); err != nil {
		return err
	}
	// While rclone is down, a write must fail, and not land on the disk.
	if err := unix.Mount("unmounted", b.Path, "tmpfs", unix.MS_RDONLY, ""); err != nil {
		return err
	}
	provider := "Other"
	if b.Bucket.Google {
		provider = "GCS"
	}
	return os.WriteFile(b.in("rclone.conf"), fmt.Appendf(nil, rcloneConfig, provider, wire.HostIP, b.port), 0o600)
}

// probe lists one object, which rclone wouldn't until the directory is first read.
func (b *bucket) probe() error {
	query := url.Values{"max-keys": {"1"}, "prefix": {b.Bucket.Prefix}}
	node := &unix.SockaddrInet4{Addr: netip.MustParseAddr(wire.HostIP).As4(), Port: b.port}
	status, answer, err := request(unix.AF_INET, node, "GET", "/"+b.Bucket.Name+"?"+query.Encode(), "", probeWait)
	switch code := element(answer, "Code"); {
	case err != nil:
		return fmt.Errorf("list bucket %s: %w", b.Bucket.Name, err)
	case status == 200 && strings.Contains(answer, "<ListBucketResult"):
		return nil
	case code != "":
		return fmt.Errorf("list bucket %s: its server answered %d %s: %.300s", b.Bucket.Name, status, code, element(answer, "Message"))
	}
	return fmt.Errorf("list bucket %s: %d %.300s", b.Bucket.Name, status, strings.TrimSpace(answer))
}

// element returns the text of the first XML element of a name.
func element(document, name string) string {
	_, rest, _ := strings.Cut(document, "<"+name+">")
	text, _, _ := strings.Cut(rest, "<")
	return text
}

func (b *bucket) arguments() []string {
	return []string{
		wire.RclonePath, "mount", remote + ":" + b.Bucket.Name + "/" + b.Bucket.Prefix, b.Path,
		"--config", b.in("rclone.conf"), "--cache-dir", b.in("cache"), "--log-format", "",
		"--rc", "--rc-no-auth", "--rc-addr", "unix://" + b.in("rc"),
		"--allow-other", "--allow-non-empty", "--umask", "0", fmt.Sprint("--read-only=", b.Bucket.ReadOnly),
		"--vfs-cache-mode", "full", "--vfs-cache-max-size", fmt.Sprint(b.Bucket.CacheBytes, "B"), "--vfs-cache-poll-interval", "10s",
		// With no delay, rclone would bypass its queue, and never try an upload again.
		"--vfs-write-back", max(b.Bucket.WriteBack, time.Millisecond).String(), "--vfs-handle-caching", "0",
		"--dir-cache-time", b.Refresh.String(), "--poll-interval", "0",
		// A file's own time would take a request for each file in a listing.
		"--use-server-modtime",
		// An encrypted bucket's ETags aren't MD5 sums. The server checks each upload's Content-MD5 all the same.
		"--ignore-checksum",
		// These suit a small guest, and a caller who waits to hear that an upload has failed.
		"--buffer-size", "1M", "--low-level-retries", "3", "--timeout", "1m",
	}
}

// mount returns once rclone serves the directory.
func (b *bucket) mount() (exit <-chan syscall.WaitStatus, _ error) {
	_ = os.Remove(b.in("rc"))
	env := []string{"PATH=" + wire.ToolsLibexec, "HOME=" + b.dir}
	pid, exit, err := spawn(b.arguments(), env, &syscall.SysProcAttr{}, b.heard)
	if err != nil {
		return nil, err
	}
	for !b.shows(unix.FUSE_SUPER_MAGIC) {
		select {
		case <-exit:
			return nil, errors.New("rclone ended: " + b.cause())
		case <-time.After(pollEvery):
		}
	}
	b.pid.Store(int32(pid))
	return exit, nil
}

func (b *bucket) shows(filesystem int64) bool {
	var st unix.Statfs_t
	return unix.Statfs(b.Path, &st) == nil && st.Type == filesystem
}

// keepMounted starts rclone again whenever it ends. Its cache still has the files that it had yet to upload.
func (b *bucket) keepMounted(exit <-chan syscall.WaitStatus) {
	for {
		if exit != nil {
			<-exit
		}
		b.pid.Store(0)
		time.Sleep(restartWait)
		if !b.shows(unix.TMPFS_MAGIC) {
			_ = unix.Unmount(b.Path, unix.MNT_DETACH)
		}
		exit, _ = b.mount()
	}
}

// heard shows rclone's errors on the console.
func (b *bucket) heard(line string) {
	if strings.Contains(line, "ERROR") || strings.Contains(line, "CRITICAL") || strings.HasPrefix(line, "Error") {
		b.lastError.Store(&line)
		fmt.Printf("mount %s: %s\n", b.ID, line)
	}
}

func (b *bucket) cause() string {
	if line := b.lastError.Load(); line != nil {
		return fmt.Sprintf("%.600s", *line)
	}
	return "it gave no cause"
}
