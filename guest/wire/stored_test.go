package wire

import (
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

type messages struct {
	Activity  Activity
	Attach    Attach
	Dial      Dial
	Error     Error
	Exec      Exec
	Exited    Exited
	FileInfo  FileInfo
	Freeze    Freeze
	Glob      Glob
	Grep      Grep
	GrepMatch GrepMatch
	Identity  Identity
	Input     Input
	Kill      Kill
	Open      Open
	Resize    Resize
	Searched  Searched
	Started   Started
	Upload    Upload
	Uploaded  Uploaded
}

// Saved machines hold agents that know exactly these.
func TestVersion1KeepsItsFieldsAndNumbers(t *testing.T) {
	testenv.Reads(t, "testdata/messages-v1.json", &messages{})
	testenv.Equal(t, "the frames",
		[]Type{TypeHello, TypeReply, TypeError, TypeData, TypeEnd, TypeStdout, TypeStderr, TypeExit, TypeResize, TypeRead, TypeMatch, TypePing},
		[]Type{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12})
	testenv.Equal(t, "the calls",
		[]Type{CallHello, CallFreeze, CallThaw, CallAfterRestore, CallShutdown, CallActivity, CallExec, CallAttach, CallInput, CallKill, CallOpen, CallUpload, CallGlob, CallGrep, CallDial},
		[]Type{32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46})
	testenv.Equal(t, "the capabilities", []Capabilities{CapMachine, CapExec, CapFiles, CapPorts}, []Capabilities{1, 2, 4, 8})
}
