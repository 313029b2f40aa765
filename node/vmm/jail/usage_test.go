package jail

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestUsageIsReadFromEveryLayoutOfCgroups(t *testing.T) {
	holding := func(namesAndTexts ...string) string {
		dir := t.TempDir()
		for i := 0; i < len(namesAndTexts); i += 2 {
			testenv.Must(t, os.WriteFile(filepath.Join(dir, namesAndTexts[i]), []byte(namesAndTexts[i+1]), 0o600))
		}
		return dir
	}
	proc := holding("stat", "7 (a) R 1 (b) S 1 7 7 0 -1 4194560 90 0 0 0 250 50 9 9 20 0 4 0 1000\n", "status", "VmRSS:\t9000 kB\nRssAnon:\t  3 kB\n")
	unified := holding("cpu.stat", "usage_usec 1500000\nuser_usec 1\n", "memory.stat", "anon_thp 1\nanon 4096\nfile 99999\n")
	memory := holding("memory.stat", "cache 99999\nrss_huge 1\nrss 8192\n")
	for name, c := range map[string]struct {
		group Cgroup
		want  Usage
	}{
		"v2":                   {Cgroup{Unified: unified}, Usage{1500 * time.Millisecond, 4096}},
		"v1":                   {Cgroup{Legacy: []string{memory, holding("cpuacct.usage", "2000000000\n"), holding()}}, Usage{2 * time.Second, 8192}},
		"v1 without a cpuacct": {Cgroup{Legacy: []string{memory, holding(), holding()}}, Usage{3 * time.Second, 8192}},
		"none":                 {Cgroup{}, Usage{3 * time.Second, 3072}},
	} {
		got, err := measure(c.group, proc)
		testenv.Must(t, err)
		testenv.Equal(t, name, got, c.want)
	}
	_, err := measure(Cgroup{Unified: holding()}, proc)
	testenv.Fails(t, err, fs.ErrNotExist)
}
