package ignore_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren/internal/ignore"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestABuildContextGoesByOneIgnoreFileAndKeepsLinks(t *testing.T) {
	files := ignore.Open(os.DirFS(tree{
		"app/.dockerignore": "*.env\nlib\n!lib/kept\n", "app/.gitignore": "main\n", "own.dockerignore": "*\n!a.env\n",
		"app/a.env": "", "app/main": "", "app/lib/kept": "", "app/lib/other": "", "app/up": "-> ..",
	}.onDisk(t)))
	for dockerfile, want := range map[string][]string{
		"app/Dockerfile": {".dockerignore", ".gitignore", "lib", "lib/kept", "main", "up"},
		"own":            {"a.env"},
	} {
		listed, err := files.BuildContext("app", dockerfile)
		must(t, err)
		testenv.Equal(t, "the context of "+dockerfile, listed.Names, want)
	}
}

func TestADockerfileAsPeopleSaveIt(t *testing.T) {
	files := ignore.Open(tree{
		"windows": "\ufeffFROM a\r\nRUN b\r\n",
		"wide":    "\xff\xfeF\x00R\x00O\x00M\x00 \x00a\x00\n\x00R\x00U\x00N\x00 \x00b\x00\n\x00",
		"latin":   "FROM a\n# caf\xe9\n",
		"blank":   " \n",
	}.inMemory())
	for _, name := range []string{"windows", "wide"} {
		text, err := files.Dockerfile(name)
		must(t, err)
		testenv.Equal(t, name, text, "FROM a\nRUN b\n")
	}
	for name, want := range map[string]string{"latin": "latin:2 is not UTF-8", "blank": "blank is empty", "absent": "no Dockerfile at absent"} {
		_, err := files.Dockerfile(name)
		testenv.Fails(t, err, nil, want)
	}
}

func TestALinkDoesNotCountAsInsideIfItLeadsOut(t *testing.T) {
	top := tree{"private": "", "repo/app/a": "", "repo/in": "-> app", "repo/out": "-> ..", "repo/app/Dockerfile": "-> $TOP/private"}.onDisk(t)
	files := ignore.Open(os.DirFS(filepath.Join(top, "repo")))
	for name, inside := range map[string]bool{"": true, "app": true, "in/a": true, "out": false, "..": false, top: false, "in/Dockerfile": false} {
		testenv.Equal(t, name, files.CheckInside(name) == nil, inside)
	}
}
