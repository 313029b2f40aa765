package bench

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing/fstest"
	"time"
)

const (
	jobLine = "mkdir /job; cd /job; tar -xzf /job.tar.gz; make -s; ./program; python3 -m unittest -q 2>&1 | tail -n 3; sync"

	cFiles, pythonModules, textFiles = 4, 10, 3000
	// These are how many functions each file has. Each one in Python has a test.
	cFunctions, functions = 100, 8
)

// measureJob unpacks a source tree, compiles it and runs its tests, in a new sandbox and in a new plain VM.
func measureJob(ctx context.Context, r *rig, m *Measure) error {
	node, k, err := withPlainKit(ctx, r)
	if err != nil {
		return err
	}
	defer k.close()
	archive, err := sourceArchive()
	if err != nil {
		return err
	}
	var (
		times [2][]time.Duration
		all   [2][]counts
	)
	for range r.Rounds {
		err := withPair(ctx, r, node, k, func(p pair) error {
			for side, w := range []workplace{p.sandbox, p.plain} {
				done, err := runJob(ctx, w, archive)
				if err != nil {
					return err
				}
				times[side], all[side] = append(times[side], done.took), append(all[side], done.counts)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	own := m.times("The job in a sandbox", times[0]...)
	m.counted("Its hypervisor", all[0]...)
	plain := m.times("The job in a plain VM", times[1]...)
	m.counted("Its hypervisor", all[1]...)
	m.atMost("The job in a sandbox against a plain VM", own/plain, 1.1, ratio)
	return nil
}

func runJob(ctx context.Context, w workplace, archive []byte) (worked, error) {
	if err := w.put(ctx, "/job.tar.gz", bytes.NewReader(archive)); err != nil {
		return worked{}, err
	}
	settle()
	done, err := w.work(ctx, jobLine)
	if err == nil && !strings.Contains(done.output, fmt.Sprintf("Ran %d tests", pythonModules*functions)) {
		err = fmt.Errorf("the job printed %.2000s", done.output)
	}
	return done, err
}

func sourceArchive() ([]byte, error) {
	var archive bytes.Buffer
	compressed := gzip.NewWriter(&archive)
	files := tar.NewWriter(compressed)
	if err := files.AddFS(sourceTree()); err != nil {
		return nil, err
	}
	if err := files.Close(); err != nil {
		return nil, err
	}
	err := compressed.Close()
	return archive.Bytes(), err
}

// sourceTree is the same in each run: a C program, Python modules with their tests, and files of text.
func sourceTree() fstest.MapFS {
	random := rand.New(rand.NewPCG(1, 2))
	tree := fstest.MapFS{}
	add := func(name, format string, args ...any) {
		if tree[name] == nil {
			tree[name] = &fstest.MapFile{Mode: 0o644}
		}
		tree[name].Data = fmt.Appendf(tree[name].Data, format, args...)
	}
	add("Makefile", "CFLAGS = -O2\nprogram: $(patsubst %%.c,%%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\n")
	add("part0.c", "#include <stdio.h>\nunsigned f1_0(unsigned);\nint main(void) { return printf(\"%%u\\n\", f1_0(100)) < 0; }\n")
	for file := range cFiles {
		add(fmt.Sprintf("part%d.c", file), "#include <math.h>\n#include <stdlib.h>\n#include <string.h>\n")
		for f := range cFunctions {
			add(fmt.Sprintf("part%d.c", file), "unsigned f%d_%d(unsigned n) { unsigned h = 1; while (n--) h = h * %d + n; return h; }\n",
				file, f, random.IntN(1e6))
		}
	}
	for module := range pythonModules {
		tests := fmt.Sprintf("test_part%d.py", module)
		// Each module holds 8 MiB, as one with a fixture of data would.
		add(tests, "import json, unittest, part%d as part\ndata = b'x' * (8 << 20)\nclass Test(unittest.TestCase):\n", module)
		for f := range functions {
			step := 1 + random.IntN(100)
			add(fmt.Sprintf("part%d.py", module), "def f%d(n):\n    return {str(i): i * %d for i in range(n)}\n", f, step)
			add(tests, "    def test_%d(self):\n        self.assertEqual(json.loads(json.dumps(part.f%[1]d(2000)))['7'], %d)\n", f, 7*step)
		}
	}
	for file := range textFiles {
		for range 100 {
			add(fmt.Sprintf("docs/%d/%d.txt", file%25, file), "line %d of a file that is only unpacked\n", random.IntN(1e6))
		}
	}
	return tree
}
