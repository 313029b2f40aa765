package catalog

import (
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

func withVolume(id string, readOnly bool) sandbox.Record {
	sb := newStored(id, "u", id)
	sb.Epoch = 2
	sb.Volumes = []sandbox.Volume{{SandboxVolume: warren.SandboxVolume{VolumeID: "v", VolumeName: "data", ReadOnly: readOnly}}}
	return sb.Record()
}

func TestOnlyAVolumesOneWriterSavesItAndOnlyInItsEpoch(t *testing.T) {
	c, ctx := open(t, t.TempDir()), t.Context()
	testenv.Must(t, c.CreateSnapshot(ctx, Snapshot{Snapshot: warren.Snapshot{ID: "s", Name: "app"}}))
	testenv.Must(t, c.CreateVolume(ctx, Volume{ID: "v", Name: "data", CreatedBy: "u"}))
	testenv.Must(t, c.CreateSandbox(ctx, withVolume("writer", false)))
	testenv.Must(t, c.CreateSandbox(ctx, withVolume("reader", true)))
	testenv.Fails(t, c.CreateSandbox(ctx, withVolume("second", false)), warren.ErrConflict, `sandbox "writer"`)
	stranger := withVolume("stranger", true)
	stranger.CreatedBy = "another"
	testenv.Fails(t, c.CreateSandbox(ctx, stranger), warren.ErrNotFound)
	_, err := c.UpdateVolume(ctx, "v", func(v *Volume) error { v.Editor = "n"; return nil })
	testenv.Fails(t, err, warren.ErrConflict, `sandbox "writer"`)

	for _, stale := range []Writer{{"writer", 1}, {"reader", 2}, {}} {
		testenv.Fails(t, c.SaveVolume(ctx, "v", stale, "stale", time.Now()), warren.ErrConflict, "no longer writes")
	}
	testenv.Must(t, c.SaveVolume(ctx, "v", Writer{"writer", 2}, "good", time.Now()))
	v, _ := c.Volume("v")
	testenv.Equal(t, "its newest", v.Newest().Digest, "good")

	for _, user := range []string{"writer", "reader"} {
		testenv.Fails(t, c.DeleteVolume(ctx, "v"), warren.ErrConflict, "in use")
		testenv.Must(t, c.DeleteSandbox(ctx, user))
	}
	testenv.Must(t, c.DeleteVolume(ctx, "v"))
}

func TestVolumesCountTowardsTheQuota(t *testing.T) {
	s := newState()
	s.version = FormatVersion
	put := func(id string, size int64) error {
		return commit(t, s, FormatVersion, command{PutVolume: &Volume{ID: id, Name: id, CreatedBy: "u", SizeBytes: size}})
	}
	testenv.Must(t, commit(t, s, FormatVersion, command{PutQuota: storageQuota("u", 10)}))
	testenv.Must(t, put("a", 6))
	testenv.Fails(t, put("b", 5), warren.ErrOverQuota)
	testenv.Must(t, commit(t, s, FormatVersion, command{DeleteVolume: new("a")}))
	testenv.Must(t, put("b", 10))
}

func TestVolumesWaitForEveryNodeToReadThem(t *testing.T) {
	c, reads := openMixed(t)
	reads.Store(10)
	testenv.Fails(t, c.CreateVolume(t.Context(), Volume{ID: "v", Name: "data"}), warren.ErrConflict, "node old")
}
