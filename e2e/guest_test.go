package e2e

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestTheAgentSurvivesItsWorkload(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{MemBytes: 128 << 20, FSCapacityBytes: 64 << 20})

	t.Run("orphans are reaped", func(t *testing.T) {
		u.in(t).sh(sb, `pid=$(sh -c 'sleep 0.5 >/dev/null & echo $!'); timeout 100 sh -c "while [ -e /proc/$pid ]; do sleep 0.1; done"`)
	})

	t.Run("signals don't reach it", func(t *testing.T) {
		u.in(t).sh(sb, "for s in TERM INT QUIT HUP ABRT SEGV USR1 KILL STOP; do kill -$s 1; done")
		u.in(t).sh(sb, "true")
	})

	t.Run("a program that takes all memory is killed", func(t *testing.T) {
		result, err := u.Run(t.Context(), sb.ID, client.Command{Argv: []string{"tail", "/dev/zero"}})
		must(t, err)
		testenv.Equal(t, "exit code", result.ExitCode, 137)
		u.in(t).sh(sb, "true")
	})

	t.Run("a command that takes all processes leaves room for the one that ends it", func(t *testing.T) {
		u := u.in(t)
		// Children that are never waited for cost almost no memory.
		s := u.socket(sb, `{"type":"execute","timeout_seconds":0,"argv":["perl","-e","$|=1; while (defined($p=fork)) { $p or kill 9, $$ } print 'full'; sleep 1000"]}`)
		pid := s.until("started").PID
		s.until("stdout")
		u.sh(sb, fmt.Sprintf("ls / | wc -l; kill -KILL -- -%d", pid))
		testenv.Equal(t, "exit code", s.until("exit").ExitCode, 137)
	})

	t.Run("so does a crowd of small processes that takes all memory", func(t *testing.T) {
		u := u.in(t)
		s := u.socket(sb, `{"type":"execute","timeout_seconds":0,"argv":["perl","-e","while (1) { fork or exec 'sleep', 1000 }"]}`)
		pid := s.until("started").PID
		testenv.Equal(t, "exit code", s.until("exit").ExitCode, 137)
		u.sh(sb, fmt.Sprintf("ls / | wc -l; kill -KILL -- -%d", pid))
	})

	t.Run("shared memory that is full can be emptied", func(t *testing.T) {
		u := u.in(t)
		u.sh(sb, "mkdir /unbounded; mount -t tmpfs tmpfs /unbounded")
		for _, file := range []string{"/dev/shm/x", "/unbounded/x"} {
			result, err := u.Run(t.Context(), sb.ID, client.Command{Line: "exec cat /dev/zero >" + file})
			if err != nil || result.ExitCode == 0 {
				t.Fatalf("got %+v, %v", result, err)
			}
			u.sh(sb, "rm "+file)
		}
	})

	t.Run("a full disk refuses a write, keeps the old file, and boots again", func(t *testing.T) {
		u := u.in(t)
		u.sh(sb, "echo old >/file; cat /dev/zero >/filler; sync; cat /dev/zero >>/filler; true")
		err := u.Upload(t.Context(), sb.ID, "/file", strings.NewReader(strings.Repeat("x", 8<<20)), client.UploadOptions{})
		fails(t, err, nil, "/file", "no space left")
		must(t, u.StopSandbox(t.Context(), sb.ID))
		testenv.Equal(t, "the file", u.sh(sb, "rm /filler; touch /works; cat /file"), "old")
	})

	t.Run("a disk that has seen an error boots although it can't grow", func(t *testing.T) {
		u := u.in(t)
		u.sh(sb, "echo test >/sys/fs/ext4/vda/trigger_fs_error; sync")
		_, err := u.UpdateSandbox(t.Context(), sb.ID, client.SandboxUpdate{FSCapacityBytes: 1 << 30})
		must(t, errors.Join(err, u.StopSandbox(t.Context(), sb.ID)))
		testenv.Equal(t, "the file", u.sh(sb, "cat /file"), "old")
		u.expect("GET", prefix+"/boxes/"+sb.ID+"/console", "", 200, "keeps its old size")
	})
}

func TestTheGuestIsAnOrdinaryMachine(t *testing.T) {
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{RunConfig: warren.RunConfig{User: "nobody", WorkDir: "/made/for/nobody"}})
	testenv.Equal(t, "who and where", u.sh(sb, "touch mine; id -un; pwd; echo reopened >/dev/stdout"), "nobody\n/made/for/nobody\nreopened")
	u.sh(sb, `touch /tmp/a /dev/shm/b && getent hosts localhost "$(cat /etc/hostname)" && git --version && curl --version`)
	testenv.Equal(t, "routes", u.sh(sb, "tail -n +2 /proc/net/route | cut -f 2,3"), "00000000\t010000C0\n000000C0\t00000000")

	t.Run("files are read and written as the sandbox's user", func(t *testing.T) {
		u := u.in(t)
		must(t, u.Upload(t.Context(), sb.ID, "sub/file", strings.NewReader("text"), client.UploadOptions{}))
		testenv.Equal(t, "owners", u.sh(sb, "stat -c '%U %a' sub sub/file"), "nobody 755\nnobody 644")
		fails(t, u.Upload(t.Context(), sb.ID, "/etc/passwd", strings.NewReader(""), client.UploadOptions{}), warren.ErrForbidden, "permission denied")
		// The file can be written and its directory can't.
		u.sh(sb, "chmod 555 sub")
		const unfinished = "--b\r\nContent-Disposition: form-data; name=file\r\n\r\nhalf"
		cut := u.call("POST", prefix+"/"+sb.ID+"/upload?path=sub/file", unfinished, "Content-Type", "multipart/form-data; boundary=b")
		contains(t, cut.body, "cut short")
		testenv.Equal(t, "the file after an upload that was cut short", u.sh(sb, "cat sub/file"), "text")
		_, err := u.Download(t.Context(), sb.ID, "/etc/shadow")
		fails(t, err, warren.ErrForbidden, "permission denied")
		f, err := u.Download(t.Context(), sb.ID, "/proc/version")
		must(t, err)
		defer f.Close()
		version, err := io.ReadAll(f)
		must(t, err)
		contains(t, string(version), "Linux version")
	})
}
