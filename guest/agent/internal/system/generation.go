package system

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	// generationFile holds an id that is new at each boot and in each clone. It is in memory, so a full disk doesn't matter.
	generationFile = "/dev/warren/generation"
	bootIDFile     = "/proc/sys/kernel/random/boot_id"
	// uuidFile reads as a new random id each time.
	uuidFile = "/proc/sys/kernel/random/uuid"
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
	id, err := os.ReadFile(uuidFile)
	if err == nil {
		rewrite(generationFile, func(string) string { return string(id) })
	}
}
