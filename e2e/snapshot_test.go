package e2e

import (
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func (u *user) capture(sb warren.Sandbox, spec client.CaptureSpec) warren.Snapshot {
	u.t.Helper()
	s, err := u.CaptureSnapshot(u.t.Context(), sb.ID, spec)
	must(u.t, err)
	s, err = u.WaitSnapshot(u.t.Context(), s.ID, nil)
	must(u.t, err)
	return s
}

func (u *user) restore(sb warren.Sandbox, snapshot string) warren.Sandbox {
	u.t.Helper()
	restored, err := u.RestoreSandbox(u.t.Context(), sb.ID, client.RestoreSpec{Snapshot: snapshot})
	must(u.t, err)
	return restored
}

func TestCapturesAreSnapshotsToStartFromAndRollBackTo(t *testing.T) {
	t.Parallel()
	n := nodeOn(t, "ext4", 3<<30, "--min-free-disk", "64MiB")
	leavesNothing(t, n, "and go when they are deleted", func(t *testing.T) {
		u := newUser(t, n)
		sb := u.create(client.SandboxSpec{
			Name: "dev", IdleTTLSeconds: new(900), Labels: map[string]string{"a": "1"}, RunConfig: warren.RunConfig{WorkDir: "/srv", EnvVars: map[string]string{"TOKEN": "secret"}},
		})
		want := u.hold(sb, 2)
		u.sh(sb, "echo first >file")
		disk := u.capture(sb, client.CaptureSpec{Name: "app", Tag: "disk"})
		u.sh(sb, "echo second >file")
		memory := u.capture(sb, client.CaptureSpec{Name: "app", Memory: true})
		u.sh(sb, "echo third >file; pkill python3")
		testenv.Equal(t, "the snapshots", []any{disk.Tags, disk.SourceSandboxID, disk.MemorySnapshotSizeBytes, memory.Tags, memory.MemBytes, memory.Replicas},
			[]any{[]string{"disk"}, sb.ID, int64(0), []string{"latest"}, sb.MemBytes, 1})

		const look = "cat file; pgrep -c python3; echo ${TOKEN:-no token}"
		clone := u.create(client.SandboxSpec{Snapshot: "app"})
		testenv.Equal(t, "from memory", []string{u.held(clone), u.sh(clone, look)}, []string{want, "second\n1\nno token"})
		testenv.Equal(t, "from the disk", u.sh(u.create(client.SandboxSpec{Snapshot: "app:disk"}), look), "first\n0\nno token")
		u.expect("POST", prefix+"/boxes", `{"snapshot":"app","mem_bytes":536870912}`, 422, "256 MiB", "restore_memory")
		u.expect("POST", prefix+"/boxes", `{"snapshot":"app:disk","restore_memory":true}`, 422, "holds no memory")

		restored := u.restore(sb, "app")
		testenv.Equal(t, "its identity", []string{restored.ID, restored.Name, restored.DataplaneURL, restored.SnapshotID}, []string{sb.ID, sb.Name, sb.DataplaneURL, memory.ID})
		testenv.Equal(t, "rolled back", []string{u.held(sb), u.sh(sb, look)}, []string{want, "second\n1\nsecret"})
		must(t, u.PauseSandbox(t.Context(), sb.ID))
		ofPaused := u.capture(sb, client.CaptureSpec{Name: "asleep", Memory: true})
		u.restore(sb, "app:disk")
		testenv.Equal(t, "rolled back while paused", u.sh(sb, look+"; echo fourth >file"), "first\n0\nsecret")
		must(t, u.StopSandbox(t.Context(), sb.ID))
		u.expect("POST", prefix+"/boxes/dev/snapshot", `{"name":"x","include_memory":true}`, 409, "no memory")
		u.expect("POST", prefix+"/boxes/dev/snapshot", `{"name":"x","include":["all"]}`, 422, "confirm_allow_snapshot_secret_values")
		carried := decode[warren.Snapshot](t, u.expect("POST", prefix+"/boxes/dev/snapshot", `{"name":"carried","include":["all"],"confirm_allow_snapshot_secret_values":true}`, 201).body)
		_, err := u.WaitSnapshot(t.Context(), carried.ID, nil)
		must(t, err)
		heir := u.create(client.SandboxSpec{Snapshot: "carried", ColdBoot: true})
		testenv.Equal(t, "carried settings", []any{heir.IdleTTLSeconds, heir.Labels, u.sh(heir, look)}, []any{900, sb.Labels, "fourth\n0\nsecret"})
		testenv.Equal(t, "a snapshot of a paused sandbox", u.held(u.restore(heir, ofPaused.ID)), want)

		t.Run("a restore that there is no room for costs a sandbox nothing", func(t *testing.T) {
			u := u.in(t)
			u.sh(heir, "head -c 24M /dev/zero | tr '\\0' x >large")
			large := u.capture(heir, client.CaptureSpec{Name: "large", Memory: true})
			u.sh(heir, "echo newer >file; sync")
			free := fillDisk(t, n.DataDir(), 76<<20)
			_, err := u.RestoreSandbox(t.Context(), heir.ID, client.RestoreSpec{Snapshot: large.ID})
			free()
			fails(t, err, warren.ErrNoCapacity, "MiB needed")
			testenv.Equal(t, "the sandbox", u.sh(heir, "cat file"), "newer")
			must(t, u.DeleteSnapshot(t.Context(), large.ID))
		})

		t.Run("a damaged one is refused by name, and costs a sandbox nothing", func(t *testing.T) {
			u := u.in(t)
			u.sh(heir, "echo precious >file")
			for _, c := range []struct {
				snapshot   warren.Snapshot
				file, says string
			}{{memory, "memory", "restore_memory"}, {memory, "manifest.json", "delete it"}, {disk, "disk", "delete it"}} {
				damage(t, filepath.Join(n.FilesDir(), "snapshots", c.snapshot.ID, c.file))
				_, err := u.CreateSandbox(t.Context(), client.SandboxSpec{Snapshot: c.snapshot.ID})
				fails(t, err, warren.ErrConflict, `snapshot "app" is damaged`, c.says)
				_, err = u.RestoreSandbox(t.Context(), heir.ID, client.RestoreSpec{Snapshot: c.snapshot.ID})
				fails(t, err, warren.ErrConflict, `snapshot "app" is damaged`, c.says)
			}
			u.expect("POST", prefix+"/boxes/"+heir.ID+"/restore", `{}`, 422, "snapshot is missing")
			_, err := newUser(t, n).CreateSandbox(t.Context(), client.SandboxSpec{Snapshot: ofPaused.ID})
			fails(t, err, warren.ErrNotFound)
			testenv.Equal(t, "the sandbox", u.sh(heir, "cat file"), "precious")
		})

		fails(t, u.DeleteSnapshot(t.Context(), ofPaused.ID), warren.ErrConflict, "in use")
		all, err := u.Sandboxes(t.Context(), client.Filter{})
		must(t, err)
		u.remove(all...)
		for _, s := range []warren.Snapshot{disk, memory, ofPaused, carried} {
			must(t, u.DeleteSnapshot(t.Context(), s.ID))
		}
	})
}
