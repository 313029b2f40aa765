package ignore_test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/warren-sandbox/warren/internal/ignore"
	"github.com/warren-sandbox/warren/internal/testenv"
)

var must = testenv.Must

// tree has each file's text by its path. Text like "-> target" makes a link.
type tree map[string]string

func (files tree) onDisk(t *testing.T) string {
	dir := t.TempDir()
	for name, text := range files {
		name = filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			must(t, os.Symlink(strings.Replace(target, "$TOP", dir, 1), name))
		} else {
			must(t, os.WriteFile(name, []byte(text), 0o644))
		}
	}
	return dir
}

func (files tree) inMemory() fs.FS {
	fsys := fstest.MapFS{}
	for name, text := range files {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			fsys[name] = &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
		}
	}
	return fsys
}

// listed returns a source's files, sorted, without the ignore files themselves.
func listed(t *testing.T, files fs.FS, source string) string {
	t.Helper()
	listing, err := ignore.Open(files).List(source)
	must(t, err)
	names := slices.DeleteFunc(listing.Files, func(name string) bool { return strings.HasSuffix(name, "ignore") })
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestASourceLeavesOutWhatIsIgnored(t *testing.T) {
	for name, c := range map[string]struct {
		files        tree
		source, want string
	}{
		"by Git, at any depth":   {tree{".gitignore": ".env", ".env": "", "app/.env": "", "app/a": ""}, ".", "app/a"},
		"by Docker, at the top":  {tree{".dockerignore": ".env", ".env": "", "app/.env": ""}, ".", "app/.env"},
		"by Docker, with **":     {tree{".dockerignore": "**/.env", "app/.env": "", "app/a": ""}, "app", "app/a"},
		"by the source's Docker": {tree{"app/.dockerignore": ".env", "app/.env": "", "app/a": ""}, "app", "app/a"},
		"Docker's exceptions": {
			tree{".dockerignore": "*\n!app/*.py\n!b/c", "app/.env": "", "app/a.py": "", "b/c": "", "b/d": ""}, ".", "app/a.py b/c",
		},
		"either file is enough": {tree{".dockerignore": "!.env\nb", ".gitignore": ".env\n!b", ".env": "", "a": "", "b": ""}, ".", "a"},
		"a nested exception": {
			tree{".gitignore": "*.key", "a/.gitignore": "!pub.key", "a/pub.key": "", "pub.key": ""}, ".", "a/pub.key",
		},
		"CRLF and a BOM": {
			tree{".gitignore": "\ufeff.env\r\nb\r\n", ".dockerignore": "\ufeffc\r\nd\r\n", ".env": "", "a": "", "b": "", "c": "", "d": ""}, ".", "a",
		},
		"CR alone": {tree{".gitignore": "b\rc\r", "a": "", "b": "", "c": ""}, ".", "a"},
		"UTF-16": {
			tree{".gitignore": "\xff\xfeb\x00\r\x00\n\x00", ".dockerignore": "\xfe\xff\x00c", "a": "", "b": "", "c": ""}, ".", "a",
		},
		"a name that isn't UTF-8": {tree{".gitignore": "# caf\xe9\nb", "a": "", "b": ""}, ".", "a"},

		"a file that is named":      {tree{".gitignore": ".env", ".dockerignore": ".env", ".env": ""}, ".env", ".env"},
		"a directory that is named": {tree{".gitignore": "dist/\n.env", "dist/web/.env": "", "dist/web/a": ""}, "dist/web", "dist/web/a"},
		"one that Docker excludes":  {tree{".dockerignore": "dist", "dist/a": ""}, "dist", ""},

		"links to ignored files": {
			tree{".gitignore": ".env\nkeys/", ".dockerignore": "own", ".env": "", "keys/k": "", "own": "", "a": "", "hop": "-> .env",
				"app/a": "-> ../a", "app/b": "-> ../hop", "app/c": "-> ../keys/k", "app/d": "-> ../own", "app/e": "-> ../keys"},
			"app", "app/a",
		},
		"a source that is a link": {
			tree{".gitignore": "/real/.env\n/app/b", "app": "-> real", "real/.env": "", "real/a": "", "real/b": ""}, "app", "app/a",
		},
		"ignored links aren't opened": {tree{".gitignore": "venv/\nloop", "venv/lib": "-> nowhere", "loop": "-> loop", "a": ""}, ".", "a"},
		"a repository stays whole":    {tree{".gitignore": "logs", ".git/logs/HEAD": "", "logs/a": ""}, ".", ".git/logs/HEAD"},
	} {
		testenv.Equal(t, name+", on disk", listed(t, os.DirFS(c.files.onDisk(t)), c.source), c.want)
		testenv.Equal(t, name+", in memory", listed(t, c.files.inMemory(), c.source), c.want)
	}
}

func TestTheRulesOfTheRepositoryAboveApply(t *testing.T) {
	top := tree{
		".gitignore": "a", "repo/.git/info/exclude": "mine", "repo/.gitignore": ".env\ndeploy/", "repo/.env": "",
		"repo/deploy/a": "", "repo/deploy/.env": "", "repo/deploy/mine": "", "repo/deploy/up": "-> ../.env",
		"repo/deploy/abs":  "-> $TOP/repo/.env",
		"other/.gitignore": "key", "other/key": "", "other/b": "", "repo/deploy/key": "-> ../../other/key", "repo/deploy/b": "-> ../../other/b",
	}.onDisk(t)
	t.Chdir(filepath.Join(top, "repo/deploy"))
	testenv.Equal(t, "the files", listed(t, os.DirFS("."), "."), "a b")

	listing, err := ignore.Open(os.DirFS(".")).List(".")
	must(t, err)
	testenv.Equal(t, "the first left out", listing.Omitted[0], ignore.Omission{Name: ".env", Rule: "../.gitignore:1"})
}

func TestWhatCantBeListedIsNamed(t *testing.T) {
	for says, files := range map[string]tree{
		".dockerignore has a bad pattern": {".dockerignore": "[", "a": ""},
		"a is a loop of links":            {"a": "-> a"},
		"follow the link a":               {"a": "-> nowhere"},
		"a is neither a regular file":     {"a": "-> b", "b/c": ""},
	} {
		_, err := ignore.Open(os.DirFS(files.onDisk(t))).List(".")
		testenv.Fails(t, err, nil, says)
	}
}

func TestGitLeavesOutTheSameFiles(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("needs git")
	}
	dice := rand.New(rand.NewPCG(1, 1))
	pick := func(from ...string) string { return from[dice.IntN(len(from))] }
	rules := func() (text string) {
		for range 1 + dice.IntN(4) {
			var names []string
			for range 1 + dice.IntN(5)/2 {
				names = append(names, pick("a", "b", "a", "b", "*", "**", "**", "***", "?", "a*", "*.x", "?**", "**x", "[ab]",
					"[!a]", "[^b]*", "[a-b].x", "[[:digit:]]", "[![:alpha:]]", "[]]", "[", "{a,b}",
					"#c", `\#c`, `\!d`, `e\ `, "a?b", "[^/]*", "a[!x]b", "1", `a\`))
			}
			text += pick("", "", "!") + pick("", "", "/") + strings.Join(names, "/") + pick("", "", "/")
			text += pick("", "", "", "  ") + pick("\n", "\r\n")
		}
		return text
	}
	files := tree{}
	for i := range 150 {
		top := fmt.Sprint("case", i)
		files[top+"/.gitignore"], files[top+"/a/.gitignore"] = rules(), rules()
		for range 14 {
			dir := pick("", "a", "b", "a/a", "a/b", "b/a", "a/a/b")
			files[path.Join(top, dir, pick("a.x", "b.x", "ab", "1", "]", "{a,b}", "#c", "!d", "e ", "c"))] = ""
		}
		files[top+"/b/b"] = ""
	}
	dir := files.onDisk(t)
	git := exec.Command("sh", "-c", "git init -q --template= && git -c core.excludesFile= ls-files -z --others --exclude-standard")
	git.Dir, git.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	output, err := git.Output()
	must(t, err)
	kept := strings.Split(string(output), "\x00")
	listing, err := ignore.Open(os.DirFS(dir)).List(".")
	must(t, err)
	for name := range files {
		if top, _, _ := strings.Cut(name, "/"); slices.Contains(kept, name) != slices.Contains(listing.Files, name) {
			t.Errorf("Git keeps %q: %t, under %q and in a/ %q",
				name, slices.Contains(kept, name), files[top+"/.gitignore"], files[top+"/a/.gitignore"])
		}
	}
}
