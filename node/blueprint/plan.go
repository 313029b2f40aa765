// Package blueprint builds a blueprint: it runs the steps that it has no result
// for, starts the program, and captures the machine once that is ready.
//
// It is implementation, and no part of Warren's Go API.
package blueprint

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node/stepcache"
	"github.com/warren-sandbox/warren/sandbox"
)

// Plan is a blueprint with its files at hand. Close it when the build is over.
type Plan struct {
	startup catalog.Startup
	steps   []step
	// firstFresh, unless it is zero, is the number of the first step that must run again.
	firstFresh int
	// ownSettings says that each step has its own user, directory and variables.
	ownSettings bool
	scratch     *os.File
}

// step changes the disk, by a command, by writing files, or by an instruction.
type step struct {
	title       string
	run         string
	files       []placed
	instruction *instructionStep
}

// Plan reads the tar of a blueprint's files, which may be nil.
func (b *Builder) Plan(spec warren.BlueprintSpec, archive io.Reader) (_ *Plan, err error) {
	p := &Plan{startup: catalog.Startup{Command: spec.Start, Ready: spec.Ready, ReadyTimeoutSeconds: spec.ReadyTimeoutSeconds}}
	if p.scratch, err = b.Captures.Scratch(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	var sent map[string]file
	if archive != nil {
		if sent, err = spool(archive, p.scratch, b.Ledger); err != nil {
			return nil, err
		}
	}
	var spent budget
	write := func(field string, f warren.BlueprintFile) {
		s := step{title: "write " + f.Path}
		if err != nil {
			return
		}
		if s.files, err = place(f, sent, &spent); err != nil {
			err = warren.Invalidf(field+".source", "%w", err)
		}
		p.steps = append(p.steps, s)
	}
	for i, f := range spec.Files {
		write(fmt.Sprintf("files.%d", i), f)
	}
	for i, s := range spec.Setup {
		if s.File != nil {
			write(fmt.Sprintf("setup.%d", i), *s.File)
		} else {
			p.steps = append(p.steps, step{title: firstLine(s.Run), run: s.Run})
		}
	}
	return p, err
}

// Close frees the files.
func (p *Plan) Close() { _ = p.scratch.Close() }

func firstLine(command string) string {
	line, rest, _ := strings.Cut(strings.TrimSpace(command), "\n")
	line = fmt.Sprintf("%.200s", line)
	if rest != "" {
		return line + " ..."
	}
	return line
}

// Job is one build of a plan.
type Job struct {
	// Base is the snapshot to build on. It needs no record if it is only an image.
	Base catalog.Snapshot
	// Sandbox has the owner, size and settings of the machine.
	Sandbox sandbox.Record
	// Sensitive keeps its results apart from those of a build that is not marked so.
	Sensitive bool
	// Fresh runs every step again.
	Fresh bool
	Log   io.Writer
}

// settings are those of the steps. They run as root, since the blueprint's user may be one that a step makes.
func (p *Plan) settings(j Job) warren.RunConfig {
	if p.ownSettings {
		return warren.RunConfig{}
	}
	run := j.Sandbox.RunConfig
	run.User = ""
	return run
}

// reusable counts the steps, from the first, whose earlier results will do.
func (p *Plan) reusable(j Job) int {
	switch {
	case j.Fresh:
		return 0
	case p.firstFresh > 0:
		return p.firstFresh - 1
	}
	return len(p.steps)
}

// Startup returns the start command and its check.
func (p *Plan) Startup() catalog.Startup { return p.startup }

// keys names the disk before any step and after each. Users share no results,
// since a step can hold secrets and need not give the same bytes twice.
func (p *Plan) keys(j Job) []string {
	run := p.settings(j)
	keys := []string{stepcache.Key(j.Sandbox.CreatedBy, j.Base.Image, j.Base.Capture, j.Sandbox.FSCapacityBytes, run.WorkDir, run.EnvVars)}
	if j.Sensitive {
		keys[0] = stepcache.Key(keys[0], "sensitive")
	}
	for _, s := range p.steps {
		inputs := []any{keys[len(keys)-1], s.run}
		for _, f := range s.files {
			inputs = append(inputs, f.path, f.mode, f.digest)
		}
		if in := s.instruction; in != nil {
			inputs = append(inputs, in.Kind, in.Args, in.FilesHash, in.run)
		}
		keys = append(keys, stepcache.Key(inputs...))
	}
	return keys
}

// agentGeneration rises when a frozen agent lacks something that users need, so that
// applying a blueprint again gives it a new one.
const agentGeneration = 4

// Key covers all that goes into the snapshot.
func (p *Plan) Key(j Job) string {
	return stepcache.Key(p.keys(j)[len(p.steps)], j.Sandbox.VCPUs, j.Sandbox.MemBytes, j.Sandbox.RunConfig.User,
		p.startup.Command, p.startup.Ready, agentGeneration)
}
