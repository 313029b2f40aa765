package wire

import (
	"fmt"

	"github.com/warren-sandbox/warren"
)

// VolumeSerial is the serial number of the disk of a guest's volume, by its position.
func VolumeSerial(i int) string { return fmt.Sprint("warren-volume-", i) }

// Volume is a disk for the guest to mount.
type Volume struct {
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// VolumePath is a place in one of the guest's volumes. Neither ".." nor a link leads out of that.
type VolumePath struct {
	// Volume is its position.
	Volume int    `json:"volume"`
	Path   string `json:"path"`
}

// Attributes are those to give a file. Where one is nil, a file keeps its own. A new one gets its directory's owner, and a usual mode.
type Attributes struct {
	UID  *uint32 `json:"uid,omitempty"`
	GID  *uint32 `json:"gid,omitempty"`
	Mode *uint32 `json:"mode,omitempty"`
}

// VolumeAction is what a [VolumeFile] does.
type VolumeAction string

// The actions. Those that make something also make its parents, and all return once the change is on disk.
const (
	// ActionStat describes a file, or a link itself.
	ActionStat VolumeAction = "stat"
	// ActionWrite replaces a file with the data frames that follow, if they all arrive.
	ActionWrite   VolumeAction = "write"
	ActionMakeDir VolumeAction = "make_dir"
	ActionLink    VolumeAction = "link"
	ActionChange  VolumeAction = "change"
	// ActionRemove removes a directory with all that is in it.
	ActionRemove VolumeAction = "remove"
)

// VolumeFile acts on one file. The reply is a [warren.VolumeFile], from before a removal and after any other action.
type VolumeFile struct {
	VolumePath
	Action VolumeAction `json:"action"`
	Attributes
	// Exclusive refuses to make what exists.
	Exclusive bool `json:"exclusive,omitempty"`
	// Target is that of a new symbolic link.
	Target string `json:"target,omitempty"`
}

// VolumeList lists a directory, as match frames that each hold a [warren.VolumeFile]. It follows no link under that.
type VolumeList struct {
	VolumePath
	// Depth is 1 for the directory's own entries.
	Depth int `json:"depth"`
}

// Generations has a number for each of the guest's volumes, which differs from one freeze to the next if it was written between.
type Generations [warren.MaxVolumes]uint64
