package wire

import (
	"time"

	"github.com/warren-sandbox/warren"
)

// Freeze asks for the workload to be stopped and the disk synced.
type Freeze struct {
	// ThawAfter is how long the guest may run before it takes the capture as
	// abandoned. Zero or less means never.
	ThawAfter time.Duration `json:"thaw_after"`
	// DiskOnly says that the memory won't be kept, which spares the guest readying it to be cloned.
	DiskOnly bool `json:"disk_only,omitempty"`
}

// Identity is what makes a clone a machine of its own.
type Identity struct {
	// Entropy is at least 32 fresh random bytes.
	Entropy []byte    `json:"entropy"`
	Time    time.Time `json:"time"`
	// Hostname is cut to the kernel's 64 bytes. Empty leaves it as it is.
	Hostname string `json:"hostname"`
	// MachineID is 32 hex digits, or a UUID. Empty leaves it as it is.
	MachineID string `json:"machine_id"`
	// Run names a working directory to make, for its user, if it is missing.
	Run warren.RunConfig `json:"run,omitzero"`
	// Resolver is the address of the guest's DNS server. Empty leaves it as it is.
	Resolver string `json:"resolver,omitempty"`
	Trust    Trust  `json:"trust,omitzero"`
	// HangUp ends every other call, and the connections that were open at the last
	// freeze. In a clone those lead nowhere, and would hold up whatever waits on them.
	HangUp bool `json:"hang_up,omitempty"`
	// Resumed says that this guest is the one continuation of its saved memory. Without it, HangUp also
	// makes it a clone: it gets a new boot id, its MADV_WIPEONFORK pages are wiped, and its hooks run.
	Resumed bool `json:"resumed,omitempty"`
	// Startup replaces the command that the agent keeps running. Nil leaves it as it is, and so does an agent without [CapStartup].
	Startup *Startup `json:"startup,omitempty"`
	// Volumes and Mounts count only the first time that a guest is given any. A blank guest that is
	// given volumes becomes a helper, which has no image and serves only their files.
	Volumes []Volume `json:"volumes,omitempty"`
	Mounts  *Mounts  `json:"mounts,omitempty"`
	// Rescan says that nothing announces the volumes' disks, so the guest must look for them.
	Rescan bool `json:"rescan,omitempty"`
}

// Activity says whether a guest's commands keep it in use.
type Activity struct {
	// Running counts the commands that are running now, less those in the background.
	Running int `json:"running"`
	// IdleFor is the time since a command last ended or the guest was restored.
	// It is zero while one runs.
	IdleFor time.Duration `json:"idle_for"`
}
