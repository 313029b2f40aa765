package blueprint

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func spooled(t *testing.T, cut int, headers ...tar.Header) (map[string]file, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, h := range headers {
		if h.Typeflag == 0 {
			h.Size = int64(len(h.Name))
		}
		testenv.Must(t, w.WriteHeader(&h))
		_, _ = w.Write([]byte(h.Name))
	}
	scratch, err := os.CreateTemp(t.TempDir(), "")
	testenv.Must(t, err)
	t.Cleanup(func() { _ = scratch.Close() })
	archive.Truncate(archive.Len() - cut)
	return spool(&archive, scratch, roomyDisk{})
}

type roomyDisk struct{}

func (roomyDisk) DiskRoom(int64) error         { return nil }
func (roomyDisk) Writer(w io.Writer) io.Writer { return w }

func TestSourcesArePlacedAsCopyWould(t *testing.T) {
	sent, err := spooled(t, 0, tar.Header{Name: "./src/a", Mode: 0o755}, tar.Header{Name: "src/deep/b", Mode: 0o600}, tar.Header{Name: "src2", Mode: 0o644})
	testenv.Must(t, err)
	for f, want := range map[warren.BlueprintFile]string{
		{Path: "/app", Source: "src/"}:              "/app/a -rwxr-xr-x ./src/a;/app/deep/b -rw------- src/deep/b;",
		{Path: "/bin/", Source: "src/a"}:            "/bin/a -rwxr-xr-x ./src/a;",
		{Path: "/x", Source: "src2", Mode: 0o400}:   "/x -r-------- src2;",
		{Path: "/note", Content: "text"}:            "/note -rw-r--r-- text;",
		{Path: "/", Source: ".", Mode: 0o644}:       "/src/a -rw-r--r-- ./src/a;/src/deep/b -rw-r--r-- src/deep/b;/src2 -rw-r--r-- src2;",
		{Path: "/nothing", Source: "src/elsewhere"}: "",
	} {
		got := ""
		all, err := place(f, sent, &budget{})
		testenv.Equal(t, "refused", err != nil, want == "")
		for _, p := range all {
			content, _ := io.ReadAll(io.NewSectionReader(p.content, 0, p.content.Size()))
			got += p.path + " " + p.mode.String() + " " + string(content) + ";"
		}
		testenv.Equal(t, f.Path, got, want)
	}
}

func TestNamingOneDirectoryManyTimesIsBounded(t *testing.T) {
	sent, spent := map[string]file{}, &budget{}
	for i := range 400 {
		sent[fmt.Sprint("d/", i)] = file{}
	}
	var err error
	for entries := 0; err == nil && entries < 10; entries++ {
		_, err = place(warren.BlueprintFile{Path: strings.Repeat("/x", 2000), Source: "d"}, sent, spent)
	}
	testenv.Fails(t, err, nil, "8 MiB of names")
}

func TestAnArchiveOfAnythingButWholeFilesIsRefused(t *testing.T) {
	for _, h := range []tar.Header{{Name: "../up"}, {Name: "/etc/passwd"}, {Name: "link", Typeflag: tar.TypeSymlink, Linkname: "/etc"}} {
		_, err := spooled(t, 0, h)
		testenv.Fails(t, err, warren.ErrInvalid, h.Name)
	}
	_, err := spooled(t, 2, tar.Header{Name: "whole"})
	testenv.Fails(t, err, warren.ErrInvalid, "cut short")
}

func TestAChangeInvalidatesItsStepAndThoseAfterIt(t *testing.T) {
	keys := func(edit func(*Plan, *Job)) []string {
		p, j := &Plan{steps: []step{{run: "a"}, {files: []placed{{file{digest: "d", mode: 0o644}, "/f"}}}, {run: "c"}}}, Job{}
		edit(p, &j)
		return append(p.keys(j)[1:], p.Key(j))
	}
	before := keys(func(*Plan, *Job) {})
	for name, c := range map[string]struct {
		reused int
		edit   func(*Plan, *Job)
	}{
		"the owner":         {0, func(_ *Plan, j *Job) { j.Sandbox.CreatedBy = "other" }},
		"the image":         {0, func(_ *Plan, j *Job) { j.Base.Image = "other" }},
		"a variable":        {0, func(_ *Plan, j *Job) { j.Sandbox.RunConfig.EnvVars = map[string]string{"A": ""} }},
		"a file's content":  {1, func(p *Plan, _ *Job) { p.steps[1].files[0].digest = "e" }},
		"a file's mode":     {1, func(p *Plan, _ *Job) { p.steps[1].files[0].mode = 0o755 }},
		"the last command":  {2, func(p *Plan, _ *Job) { p.steps[2].run = "d" }},
		"the memory":        {3, func(_ *Plan, j *Job) { j.Sandbox.MemBytes = 1 }},
		"the start command": {3, func(p *Plan, _ *Job) { p.startup.Command = "x" }},
		"the log":           {4, func(_ *Plan, j *Job) { j.Log = io.Discard }},
	} {
		for i, key := range keys(c.edit) {
			if (key == before[i]) != (i < c.reused) {
				t.Errorf("after a change to %s, key %d is the same: %t", name, i, key == before[i])
			}
		}
	}
}
