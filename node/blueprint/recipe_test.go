package blueprint

import (
	"slices"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestEachInstructionHasTheSettingsOfThoseBeforeIt(t *testing.T) {
	p, kept, err := Recipe{Instructions: []Instruction{
		{Kind: Env, Args: []string{"A", "1", "PATH", "/opt/bin:$PATH"}},
		{Kind: WorkDir, Args: []string{"/srv"}},
		{Kind: WorkDir, Args: []string{"app"}},
		{Kind: User, Args: []string{"root"}},
		{Kind: Env, Args: []string{"B", "${A}-${NONE:-x}-$1"}},
		{Kind: Run, Args: []string{"true"}, Fresh: true},
	}}.Plan(Origin{IsImage: true})
	testenv.Must(t, err)
	path := "/opt/bin:" + defaultPath
	testenv.Equal(t, "the last step's", p.steps[4].instruction.run,
		warren.RunConfig{User: "root", WorkDir: "/srv/app", EnvVars: map[string]string{"A": "1", "B": "1-x-$1", "PATH": path}})
	testenv.Equal(t, "the first user", p.steps[1].instruction.run.User, RecipeUser)
	testenv.Equal(t, "the first step to run again", p.firstFresh, 5)
	testenv.Equal(t, "its sandboxes'", kept, warren.RunConfig{User: "root", WorkDir: "/srv/app", EnvVars: map[string]string{"PATH": path}})
}

func TestAnInheritedStartCommandKeepsItsUserAndDirectory(t *testing.T) {
	base := Origin{Run: warren.RunConfig{User: "web", WorkDir: "/app"}, Startup: catalog.Startup{Command: "serve"}}
	p, kept, err := Recipe{Instructions: []Instruction{{Kind: User, Args: []string{"other"}}, {Kind: WorkDir, Args: []string{"/work"}}}}.Plan(base)
	testenv.Must(t, err)
	run := p.Startup().Settings(kept)
	testenv.Equal(t, "its own and other commands'", []string{run.User, run.WorkDir, kept.User, kept.WorkDir}, []string{"web", "/app", "other", "/work"})
}

func TestVariablesThatKeepDoublingAreRefused(t *testing.T) {
	doubling := slices.Repeat([]Instruction{{Kind: Env, Args: []string{"A", "x$A$A"}}}, 64)
	_, _, err := Recipe{Instructions: doubling}.Plan(Origin{})
	testenv.Fails(t, err, warren.ErrInvalid, "512 KiB")
}

func TestACopyPlacesFilesByItsSourceAndDestination(t *testing.T) {
	for _, c := range []struct {
		source string
		into   bool
		member string
		want   string
	}{
		{"a.txt", false, "a.txt", "/to"},
		{"a.txt", true, "a.txt", "/to/a.txt"},
		{"./src/", true, "src/deep/a.txt", "/to/deep/a.txt"},
		{"src/*.txt", true, "src/a.txt", "/to/a.txt"},
		{".", true, "./src/a.txt", "/to/src/a.txt"},
		{"src", true, "src2/a.txt", ""},
		{".", true, "../a.txt", ""},
		{".", true, "/etc/passwd", ""},
	} {
		target, wanted := (&copier{source: sourceOf(c.source), destination: "/to", into: c.into}).targetOf(c.member, false)
		if !wanted {
			target = ""
		}
		testenv.Equal(t, c.member+" of "+c.source, target, c.want)
	}
}

func FuzzACopyStaysUnderItsDestination(f *testing.F) {
	f.Add("src", "src/../../etc", true)
	f.Add("*", "a/b", false)
	f.Fuzz(func(t *testing.T, source, member string, into bool) {
		target, wanted := (&copier{source: sourceOf(source), destination: "/to", into: into}).targetOf(member, false)
		if wanted && !strings.HasPrefix(target+"/", "/to/") {
			t.Errorf("%q of %q goes to %q", member, source, target)
		}
	})
}

func FuzzAnInstructionThatIsAcceptedCanBePlanned(f *testing.F) {
	f.Add("ENV", "A|${B:-$}|C|$")
	f.Add("COPY", "a|b||0755")
	f.Add("WORKDIR", "../..")
	f.Fuzz(func(t *testing.T, kind, args string) {
		in := Instruction{Kind: Kind(kind), Args: strings.Split(args, "|")}
		if in.Check() != nil {
			return
		}
		_, kept, err := Recipe{Instructions: []Instruction{in, in}}.Plan(Origin{IsImage: true})
		if err == nil && kept.WorkDir != "" && !strings.HasPrefix(kept.WorkDir, "/") {
			t.Errorf("the directory %q is relative", kept.WorkDir)
		}
	})
}
