package blueprint

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/command"
)

const (
	// RecipeUser is the user of a recipe that starts from an image, until it names another.
	RecipeUser = "user"

	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// maxExpandedBytes bounds all of a recipe's variables, which could otherwise double at each instruction.
	maxExpandedBytes = 512 << 10
	// recipeReadySeconds is how long a recipe's check is repeated.
	recipeReadySeconds = 600
)

var (
	//go:embed adduser.sh
	addUserScript string
	//go:embed sudoers.sh
	sudoersScript string
	//go:embed install.sh
	installScript string

	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	loginName    = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
)

// Recipe is a blueprint in the manner of a Dockerfile: each instruction can change the user, directory and variables of the rest.
type Recipe struct {
	Instructions []Instruction
	// Start and Ready are those of a blueprint.
	Start, Ready string
}

// Instruction is one line of a [Recipe].
type Instruction struct {
	Kind Kind
	Args []string
	// Files is the tar, which may be gzipped, of a [Copy]. FilesHash stands for its content.
	Files     *io.SectionReader
	FilesHash string
	// Fresh has it, and all after it, run again.
	Fresh bool
}

// Kind is that of an [Instruction].
type Kind string

// The kinds, with their arguments. One in brackets may be empty, or left out.
const (
	Run     Kind = "RUN"     // command, [user]
	Copy    Kind = "COPY"    // source, destination, [owner], [mode]
	Env     Kind = "ENV"     // name, value, name, value...
	WorkDir Kind = "WORKDIR" // path
	User    Kind = "USER"    // name

	// prepare is the first step on an image, and no recipe can name it.
	prepare Kind = "prepare"
)

// Check refuses an instruction that no build could carry out.
func (in Instruction) Check() error {
	count := func(least, most int) error {
		if len(in.Args) < least || len(in.Args) > most || slices.Contains(in.Args[:least], "") {
			return fmt.Errorf("%s takes from %d to %d arguments, and the first %d can't be empty", in.Kind, least, most, least)
		}
		return nil
	}
	if strings.ContainsRune(strings.Join(in.Args, ""), 0) {
		return errors.New("an argument has a NUL byte")
	}
	switch in.Kind {
	case Run:
		return count(1, 2)
	case Copy:
		_, err := in.mode()
		return cmp.Or(count(2, 4), err)
	case WorkDir, User:
		return count(1, 1)
	case Env:
		if len(in.Args)%2 != 0 {
			return errors.New("ENV takes names and values, in pairs")
		}
		return nil
	}
	return fmt.Errorf("%.40q is not a kind of step; use RUN, COPY, ENV, WORKDIR or USER", in.Kind)
}

// arg is empty for one that is left out.
func (in Instruction) arg(i int) string {
	if i < len(in.Args) {
		return in.Args[i]
	}
	return ""
}

// InstructionError is the failure of the instruction with that number, which counts from 1. Zero is the preparation of the image.
type InstructionError struct {
	Number int
	Err    error
}

func (e *InstructionError) Error() string { return e.Err.Error() }
func (e *InstructionError) Unwrap() error { return e.Err }

// instructionStep is an instruction that changes the disk, with the settings that those before it have left.
type instructionStep struct {
	Instruction
	number int
	run    warren.RunConfig
}

func (s step) blame(err error) error {
	if s.instruction == nil {
		return err
	}
	return &InstructionError{s.instruction.number, err}
}

// Origin is what a recipe starts from.
type Origin struct {
	Run     warren.RunConfig
	Startup catalog.Startup
	// IsImage says that it has yet to get [RecipeUser].
	IsImage bool
}

// Plan returns the plan of a recipe whose instructions have been checked, and the settings of its sandboxes.
// Those have none of its variables but PATH, since E2B tells its users that they last only for the build.
func (r Recipe) Plan(from Origin) (*Plan, warren.RunConfig, error) {
	p := &Plan{ownSettings: true, startup: from.Startup}
	run, own := from.Run.With(warren.RunConfig{EnvVars: from.Startup.EnvVars}), map[string]string{}
	maps.Copy(own, from.Startup.EnvVars)
	if from.IsImage {
		run.User, run.WorkDir = RecipeUser, ""
		p.add(0, "prepare the image", Instruction{Kind: prepare, Args: []string{addUserScript + installScript + sudoersScript}}, run)
	}
	for i, in := range r.Instructions {
		if in.Fresh && p.firstFresh == 0 {
			p.firstFresh = len(p.steps) + 1
		}
		switch in.Kind {
		case Env:
			set, err := expandAll(in.Args, run.EnvVars)
			if err != nil {
				return nil, run, &InstructionError{i + 1, err}
			}
			maps.Copy(own, set)
			run = run.With(warren.RunConfig{EnvVars: set})
			continue
		case User:
			run.User = in.Args[0]
		case WorkDir:
			if path.IsAbs(in.Args[0]) {
				run.WorkDir = "/"
			}
			run.WorkDir = path.Join("/", run.WorkDir, in.Args[0])
		default:
		}
		p.add(i+1, firstLine(string(in.Kind)+" "+strings.Join(in.Args, " ")), in, run)
	}

	if r.Start != "" || r.Ready != "" {
		p.startup = catalog.Startup{Command: r.Start, Ready: r.Ready, ReadyTimeoutSeconds: recipeReadySeconds}
	} else if p.startup.Command != "" && p.startup.As == nil {
		p.startup.As = &catalog.StartupPlace{User: from.Run.User, WorkDir: from.Run.WorkDir}
	}
	p.startup.Login, p.startup.EnvVars = true, own
	kept := from.Run.With(warren.RunConfig{})
	kept.User, kept.WorkDir = run.User, run.WorkDir
	if searchPath, set := own["PATH"]; set {
		kept.EnvVars["PATH"] = searchPath
	}
	return p, kept, nil
}

// goWithoutPackages takes their installation out of the first step, if err is that step's failure. The step then has another key,
// so what is built without the packages is cached too, and the next build still tries to get them.
func (p *Plan) goWithoutPackages(err error) bool {
	failure, ok := errors.AsType[*InstructionError](err)
	if !ok || failure.Number != 0 {
		return false
	}
	p.steps[0].instruction.Args = []string{addUserScript + sudoersScript}
	return true
}

func (p *Plan) add(number int, title string, in Instruction, run warren.RunConfig) {
	p.steps = append(p.steps, step{title: title, instruction: &instructionStep{in, number, run}})
}

// expandAll returns the variables of an [Env], whose values can name those that were set before it.
func expandAll(pairs []string, before map[string]string) (map[string]string, error) {
	set, left := map[string]string{}, maxExpandedBytes
	for name, value := range before {
		left -= len(name) + len(value)
	}
	for pair := range slices.Chunk(pairs, 2) {
		left += len(before[pair[0]]) - len(pair[0]) - len(pair[1])
		set[pair[0]] = os.Expand(pair[1], func(reference string) string {
			value := valueOf(reference, before)
			left -= len(value)
			if left < 0 {
				return ""
			}
			return value
		})
		if left < 0 {
			return nil, warren.Invalidf("steps", "the variables take over %d KiB; put large values in a file", maxExpandedBytes>>10)
		}
	}
	return set, nil
}

// valueOf reads NAME or NAME:-default. Anything else after a dollar sign stays as it is.
func valueOf(reference string, variables map[string]string) string {
	name, fallback, _ := strings.Cut(reference, ":-")
	switch {
	case variableName.MatchString(name):
		usual := map[string]string{"PATH": defaultPath, "HOME": "/root"}
		return cmp.Or(variables[name], fallback, usual[name])
	case len(reference) == 1:
		return "$" + reference
	}
	return "${" + reference + "}"
}

func (s *instructionStep) do(ctx context.Context, guest *client.Client, log io.Writer) error {
	asRoot := warren.RunConfig{EnvVars: s.run.EnvVars}
	switch s.Kind {
	case prepare:
		return command.Run(ctx, guest, script(s.Args[0], RecipeUser, asRoot), log)
	case User:
		if !loginName.MatchString(s.run.User) {
			// A number needs no account, and a group must exist.
			return nil
		}
		return command.Run(ctx, guest, script(addUserScript, s.run.User, asRoot), log)
	case WorkDir:
		return makeDir(ctx, guest, s.run.WorkDir, s.run.User, 0)
	case Copy:
		return s.copy(ctx, guest)
	default:
		e := shell(s.Args[0], s.run.With(warren.RunConfig{User: s.arg(1)}), stepLimit)
		e.Login = true
		return command.Run(ctx, guest, e, log)
	}
}

func script(text, argument string, run warren.RunConfig) wire.Exec {
	return wire.Exec{Argv: []string{"/bin/sh", "-c", text, "sh", argument}, Run: run, Timeout: stepLimit, CloseStdin: true}
}

func placeOf(path, owner string) wire.Place {
	return wire.Place{Path: path, Run: warren.RunConfig{User: owner}}
}

// makeDir leaves a directory that exists as it is.
func makeDir(ctx context.Context, guest *client.Client, dir, owner string, mode uint32) error {
	_, err := guest.Act(ctx, wire.EntryAction{Place: placeOf(dir, owner), Verb: wire.VerbMakeDir, Mode: mode, NoSync: true})
	if refusal, ok := errors.AsType[*wire.Error](err); ok && refusal.Code == wire.CodeExists {
		return nil
	}
	return err
}
