package system

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	// generationFile holds an id that is new at each boot and in each clone. It is in memory, so a full disk doesn't matter.
	generationFile = "/dev/warren/generation"
	bootIDFile     = "/proc/sys/kernel/random/boot_id"
)

// showGeneration makes the generation the guest's boot_id, since the kernel's own can't be changed.
func showGeneration() error {
	if err := os.MkdirAll(filepath.Dir(generationFile), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(generationFile, nil, 0o444); err != nil {
		return err
	}
	return unix.Mount(generationFile, bootIDFile, "", unix.MS_BIND, "")
}

// NewGeneration gives the guest a new id. Call it after [Adopt], which reseeds the kernel. It writes
// in place, for programs that map or watch the file. Like [rewrite], it allows for what a user did.
func NewGeneration() {
	var id [16]byte
	// Go's own source would first make itself a generator, in memory that the clone then has to copy.
	if n, _ := unix.Getrandom(id[:], 0); n != len(id) {
		return
	}
	// These bits say that it is a random UUID.
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	rewrite(generationFile, func(string) string {
		return fmt.Sprintf("%x-%x-%x-%x-%x\n", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	})
}
