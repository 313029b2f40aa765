// Package wrapper is what the agent's program does when it is run under another program's name:
// it prepares the way for that program, and then runs it.
package wrapper

import (
	"os"

	"github.com/warren-sandbox/warren/guest/wire"
)

// Wrapper runs a program. args begins with the program's name.
type Wrapper func(args []string) (exitCode int, err error)

// Named returns the wrapper of that name, or nil.
func Named(name string) Wrapper {
	switch name {
	case wire.WrapDocker:
		return dockerClient
	case wire.WrapDockerd:
		return dockerd
	case wire.WrapRunc, wire.WrapBuildKitRunc:
		return runc
	case wire.WrapSwapon, wire.WrapSwapoff:
		return swap
	}
	return nil
}

// start runs a program with this one's streams.
func start(path string, args []string) (*os.Process, error) {
	return os.StartProcess(path, args, &os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
}
