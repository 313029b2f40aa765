package vmm

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

const (
	// A diff of up to maxBufferBytes waits in the node's memory until its machine
	// runs again, which is several times quicker than writing it. The node has
	// maxBuffers of them at once.
	maxBufferBytes = 64 << 20
	maxBuffers     = 4
	// bufferSlack allows for what a guest dirties between the estimate and the pause.
	bufferSlack = 4 << 20
)

// Saved is what a clone needs to know of a machine that was saved as it ran.
// Manifests hold it, so it is a stored format.
type Saved struct {
	Shape      warren.Shape `json:"shape"`
	RootOnPmem bool         `json:"root_on_pmem"`
	// Tools says that it has a tools disk.
	Tools   bool     `json:"tools,omitempty"`
	Volumes []Volume `json:"volumes,omitempty"`
	// Diff says what [DiffFile] lays over [MemoryFile].
	Diff cowfs.Diff `json:"diff,omitempty"`
	// These are the [Traits] of the hypervisor that ran it.
	VMM        string `json:"vmm,omitempty"`
	VMMVersion string `json:"vmm_version,omitempty"`
	VMMBuild   string `json:"vmm_build,omitempty"`
}

// bootFiles names the files that the machine was booted with, and that its memory may still refer to.
func (s Saved) bootFiles() []string {
	if s.Tools {
		return []string{KernelFile, InitramfsFile, ToolsFile}
	}
	return []string{KernelFile, InitramfsFile}
}

// Saved describes the machine as it would be saved, less its diff.
func (m *Machine) Saved() Saved { return m.record.Saved }

// Shape is the machine's size.
func (m *Machine) Shape() warren.Shape { return m.record.Saved.Shape }

// Saving is the saving of a machine that is to run on. It is in three steps, so
// that the machine is paused only for the second.
type Saving struct {
	saved Saved
	// scan is how long it took to find the dirty pages.
	scan time.Duration

	m      *Machine
	dir    string
	ram    *ram
	state  *jail.Scratch
	buffer []byte
	// estimate has the pages that were dirty when it began, and dirtyBytes counts those that it took.
	estimate   cowfs.Diff
	dirtyBytes int64
	// merged says that dir has a memory file of its own, and no diff.
	merged bool
}

// BeginSaving gets ready to save the machine in dir, once it is [Machine.Mature]. The caller closes the result.
func (m *Machine) BeginSaving(dir string) (*Saving, error) {
	if _, err := m.host.driverFor(&m.record.Saved); err != nil {
		return nil, fmt.Errorf("its memory could not be resumed, as it %w", err)
	}
	if err := m.finishEarlierMove(); err != nil {
		return nil, fmt.Errorf("open the guest's memory: %w", err)
	}
	r, err := m.openRAM()
	if err != nil {
		return nil, err
	}
	s := &Saving{saved: m.record.Saved, m: m, dir: dir, ram: r}
	s.estimate, err = r.dirty()
	if err == nil {
		err = m.clearState()
	}
	if err == nil {
		s.state, err = m.mountState()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.takeBuffer(s.estimate.Bytes() + bufferSlack)
	return s, nil
}

// takeBuffer gives the saving a buffer, unless that would be too large or the node has none to spare.
func (s *Saving) takeBuffer(size int64) {
	if size > maxBufferBytes {
		return
	}
	select {
	case s.m.host.buffers <- struct{}{}:
	default:
		return
	}
	buffer, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		<-s.m.host.buffers
		return
	}
	s.buffer = buffer
}

// Copy takes the paused machine's devices and dirty pages, if room allows that many bytes.
func (s *Saving) Copy(ctx context.Context, room func(int64) error) error {
	if err := s.survey(ctx); err != nil {
		return err
	}
	return s.copyDiff(ctx, room)
}

// Share is [Saving.Copy] for clones that are to run beside the machine. If it has many dirty pages, they are
// merged with its memory file into a new one, and the machine moves onto that, so that it keeps no copy of its own.
func (s *Saving) Share(ctx context.Context, room func(bytes int64, cloned ...string) error) error {
	if err := s.survey(ctx); err != nil {
		return err
	}
	if s.dirtyBytes <= maxBufferBytes {
		return s.copyDiff(ctx, func(bytes int64) error { return room(bytes) })
	}
	s.freeBuffer()
	base, merged := s.m.originPath(MemoryFile), filepath.Join(s.dir, MemoryFile)
	if err := room(s.dirtyBytes, base); err != nil {
		return err
	}
	if err := s.saved.Diff.MergeFrom(ctx, base, s.ram, merged); err != nil {
		return fmt.Errorf("copy the guest's dirty pages: %w", err)
	}
	s.saved.Diff, s.merged = nil, true
	if err := s.m.host.ShareMemory(merged); err != nil {
		return err
	}
	if err := s.m.rebase(ctx, s.ram.layout, merged); err != nil {
		s.m.host.Log.Warn("the machine keeps its own copy of the memory that its clones share", "error", err)
	}
	return nil
}

// survey saves the paused machine's devices, and finds its dirty pages.
func (s *Saving) survey(ctx context.Context) (err error) {
	if err := s.m.saveDevices(ctx, s.state); err != nil {
		return err
	}
	began := time.Now()
	s.saved.Diff, err = s.ram.dirty()
	s.scan, s.dirtyBytes = time.Since(began), s.saved.Diff.Bytes()
	return err
}

func (s *Saving) copyDiff(ctx context.Context, room func(int64) error) (err error) {
	if err := room(s.saved.Diff.Bytes()); err != nil {
		return err
	}
	// A host can forbid the quick way of reading another process, and allow the slow one.
	buffered := s.buffer != nil && s.saved.Diff.Bytes() <= int64(len(s.buffer))
	if buffered {
		buffered = s.ram.gather(s.m.PID(), s.saved.Diff, s.buffer) == nil
	}
	if !buffered {
		s.freeBuffer()
		err = s.saved.Diff.Write(ctx, filepath.Join(s.dir, DiffFile), s.ram)
	} else if !s.m.process.Alive() {
		// Its pid may have been another's by then.
		err = jail.ErrGone
	}
	if err != nil {
		return fmt.Errorf("copy the guest's dirty pages: %w", err)
	}
	return nil
}

// Finish completes the directory, with the files that the machine was started
// from. It doesn't sync.
func (s *Saving) Finish(ctx context.Context) error {
	if s.buffer != nil {
		if err := writeShared(filepath.Join(s.dir, DiffFile), s.buffer[:s.saved.Diff.Bytes()]); err != nil {
			return err
		}
	}
	shared := s.saved.bootFiles()
	if !s.merged {
		shared = append(shared, MemoryFile)
	}
	for _, name := range shared {
		if err := cowfs.Link(ctx, filepath.Join(s.m.dir, originDir, name), filepath.Join(s.dir, name)); err != nil {
			return err
		}
	}
	return s.m.keepDevices(s.state, s.dir, writeShared)
}

// Result describes what [Saving.Copy] took, and says how long it looked for dirty pages.
func (s *Saving) Result() (saved Saved, scan time.Duration) { return s.saved, s.scan }

// DirtyBytes counts the pages that it took.
func (s *Saving) DirtyBytes() int64 { return s.dirtyBytes }

// Close frees what the saving holds.
func (s *Saving) Close() {
	s.freeBuffer()
	s.ram.close()
	if s.state != nil {
		s.state.Close()
	}
}

func (s *Saving) freeBuffer() {
	if s.buffer != nil {
		_ = unix.Munmap(s.buffer)
		s.buffer = nil
		<-s.m.host.buffers
	}
}
