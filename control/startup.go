package control

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// maxStartupBytes bounds what every change to a sandbox writes again.
const maxStartupBytes = 16 << 10

func checkStartupCommand(c warren.StartupCommand) error {
	if len(c.Argv) > 0 && c.Argv[0] == "" {
		return warren.Invalidf("startup_command", "the first word of startup_command must name a program")
	}
	return checkArguments("startup_command", append([]string{c.Line}, c.Argv...))
}

func checkArguments(field string, arguments []string) error {
	text := strings.Join(arguments, " ")
	if len(text) > maxStartupBytes || strings.ContainsRune(text, 0) {
		return warren.Invalidf(field, "%s may have up to %d KiB, and no NUL byte; put a longer one in a file", field, maxStartupBytes>>10)
	}
	return nil
}

// entrypointOf returns the command that a container of the snapshot's image would run.
func entrypointOf(s catalog.Snapshot) (warren.StartupCommand, error) {
	var command warren.StartupCommand
	if s.ImageConfig != nil {
		command.Argv = slices.Concat(s.ImageConfig.Entrypoint, s.ImageConfig.Cmd)
	}
	// ENTRYPOINT [""] is how a Dockerfile drops that of its base.
	if len(command.Argv) > 0 && command.Argv[0] == "" {
		command.Argv = command.Argv[1:]
	}
	if command.IsZero() {
		return command, warren.Invalidf("run_entrypoint", "the image of snapshot %q has no ENTRYPOINT or CMD; give a startup_command", s.Name)
	}
	return command, nil
}

// ImageConfigChange replaces parts of a [warren.ImageConfig]. Nil leaves a part as it is, and an empty list clears it.
type ImageConfigChange struct {
	Entrypoint   []string `json:"entrypoint"`
	Cmd          []string `json:"cmd"`
	ExposedPorts []int    `json:"exposed_ports"`
}

func (c ImageConfigChange) check() error {
	const maxPorts = 1000
	if len(c.ExposedPorts) > maxPorts || slices.ContainsFunc(c.ExposedPorts, func(port int) bool { return port < 1 || port > 65535 }) {
		return warren.Invalidf("image_config.exposed_ports", "exposed_ports may list up to %d ports, each from 1 to 65535", maxPorts)
	}
	return checkArguments("image_config", slices.Concat(c.Entrypoint, c.Cmd))
}

// over returns a changed copy of a config, which may be nil.
func (c ImageConfigChange) over(old *warren.ImageConfig) *warren.ImageConfig {
	var config warren.ImageConfig
	set(&config, old)
	if c.Entrypoint != nil {
		config.Entrypoint = c.Entrypoint
	}
	if c.Cmd != nil {
		config.Cmd = c.Cmd
	}
	if c.ExposedPorts != nil {
		config.ExposedPorts = nil
	}
	for _, port := range c.ExposedPorts {
		config.ExposedPorts = append(config.ExposedPorts, fmt.Sprint(port, "/tcp"))
	}
	return &config
}
