package trial

import (
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/node/ownfs"
)

// consoleBytes is how much of the end of each console a report has.
const consoleBytes = 64 << 10

// consoles holds the guests' consoles open. A node removes that of a machine which failed to start, and that is the one to read.
type consoles struct {
	dir string
	// files is by directory. It belongs to the watching goroutine until done is closed.
	files      map[string]*os.File
	stop, done chan struct{}
}

func watchConsoles(nodeDir string) *consoles {
	c := &consoles{dir: nodeDir, files: map[string]*os.File{}, stop: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(c.done)
		for {
			select {
			case <-c.stop:
				return
			case <-time.After(20 * time.Millisecond):
				c.openNew()
			}
		}
	}()
	return c
}

func (c *consoles) openNew() {
	dir := ownfs.Locate(c.dir)
	names, _ := fs.Glob(os.DirFS(dir), "*/*/console.log")
	for _, name := range names {
		if c.files[path.Dir(name)] != nil {
			continue
		}
		f, err := os.Open(filepath.Join(dir, name))
		if err == nil {
			c.files[path.Dir(name)] = f
		}
	}
}

// close returns the end of each.
func (c *consoles) close() map[string]string {
	close(c.stop)
	<-c.done
	c.openNew()
	texts := map[string]string{}
	for name, f := range c.files {
		size, _ := f.Seek(0, io.SeekEnd)
		data, _ := io.ReadAll(io.NewSectionReader(f, max(size-consoleBytes, 0), consoleBytes))
		texts[name] = string(data)
		_ = f.Close()
	}
	return texts
}
