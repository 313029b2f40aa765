package sandbox

import (
	"errors"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func after(t *testing.T, spec Spec, events ...Event) Record {
	t.Helper()
	r := New("id", spec, "a", "user", time.Time{})
	for _, event := range events {
		var err error
		r, err = Apply(r, event, time.Time{})
		testenv.Must(t, err)
	}
	return r
}

func TestACacheThatIsAheadOfItsBucketIsNotDroppedUnasked(t *testing.T) {
	spec := Spec{DeleteAfterStopSeconds: 1, Mounts: &Mounts{MountConfig: warren.MountConfig{Mounts: []warren.Mount{{Type: warren.MountS3}}}}}
	for unsent, kept := range map[string]bool{"a file": true, "": false} {
		r := after(t, spec, Started{}, Pause{}, WroteBack{Unsent: unsent}, MemorySaved{Digest: "d"})
		_, expires := r.ExpiresAt()
		_, stopErr := Apply(r, Stop{}, time.Time{})
		_, bootErr := Apply(r, Start{DropMemory: true}, time.Time{})
		testenv.Equal(t, "whether expiry, a stop and a boot are refused", []bool{!expires, stopErr != nil, bootErr != nil}, []bool{kept, kept, kept})
	}
}

func TestADeleteSavesVolumesButNotAForksCopies(t *testing.T) {
	for copyOf, want := range map[string]Action{"": SaveVolumes, "the parent's": RemoveSandbox} {
		r := after(t, Spec{Volumes: []Volume{{CopyOf: copyOf}}}, Started{}, Delete{})
		testenv.Equal(t, "the next step", Next(r, Observed{Node: "a"}), want)
	}
	spec := Spec{Volumes: []Volume{{}}, FailoverCheckpointSeconds: 5}
	r := after(t, spec, Started{}, Delete{}, FailOver{To: "b", Checkpoint: Replica{Digest: "d"}})
	testenv.Equal(t, "the step of a node that has its checkpoint", Next(r, Observed{Node: "b"}), FetchFiles)

	failed := SaveFailed(errors.New("the disk is full"))
	testenv.Contains(t, after(t, spec, Started{}, Delete{}, failed).SaveFailure(), "the disk is full")
	testenv.Equal(t, "the message after a save", after(t, spec, Started{}, Stop{}, failed, VolumesSaved{}).Message, "")
}

func TestASandboxWhoseMountFailedMustStillProveIt(t *testing.T) {
	r := after(t, Spec{Persistent: true, Mounts: &Mounts{}}, Started{}, MountFailed{}, Wake{})
	testenv.Equal(t, "whether its start is a first one", r.NeverStarted(), true)
}
