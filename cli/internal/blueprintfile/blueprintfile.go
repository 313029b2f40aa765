// Package blueprintfile reads a blueprint's YAML, and finds the line of any fault in it.
//
// It is implementation, and no part of Warren's Go API.
package blueprintfile

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cli/internal/proxyfile"
	"github.com/warren-sandbox/warren/cli/internal/yamlfile"
)

// File is a blueprint as it was read.
type File struct {
	Spec warren.BlueprintSpec

	path string
	text []string
	// lines holds the line of each field, by its path in the spec's JSON.
	lines map[string]int
	// err is the first fault.
	err error
}

// Read checks a file's form. The node checks what its values mean: see [File.Locate].
func Read(name string) (*File, error) {
	top, text, err := yamlfile.Read(name, "blueprint")
	if err != nil {
		return nil, err
	}
	f := &File{path: name, text: strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n"), lines: map[string]int{}}
	s := &f.Spec
	f.mapping("the blueprint", top, keys{
		"name":        f.into("name", f.str(&s.Name)),
		"description": f.into("description", f.str(&s.Description)),
		"image":       f.into("image", f.str(&s.Image)),
		"snapshot":    f.into("snapshot", f.str(&s.Snapshot)),
		"dockerfile":  f.into("dockerfile", f.dockerfile),
		"registry":    f.into("registry", f.str(&s.Registry)),
		"resources": f.nested(keys{
			"vcpus":  f.into("vcpus", f.count(&s.VCPUs, 1)),
			"memory": f.into("mem_bytes", f.size(&s.MemBytes)),
			"disk":   f.into("fs_capacity_bytes", f.size(&s.FSCapacityBytes)),
		}),
		"user":         f.into("run_config.user", f.str(&s.RunConfig.User)),
		"work_dir":     f.into("run_config.work_dir", f.str(&s.RunConfig.WorkDir)),
		"env":          f.into("run_config.env_vars", f.variables(&s.RunConfig.EnvVars)),
		"proxy_config": f.proxyConfig,
		"files": f.list(func(i int, item *yaml.Node) {
			s.Files = append(s.Files, f.file(fmt.Sprintf("files.%d", i), item))
		}),
		"setup":         f.into("setup", f.list(f.step)),
		"start":         f.into("start", f.str(&s.Start)),
		"ready":         f.into("ready", f.str(&s.Ready)),
		"ready_timeout": f.into("ready_timeout_seconds", f.seconds(&s.ReadyTimeoutSeconds)),
		"pool":          f.into("pool", f.count(&s.Pool, 0)),
	})
	if s.Name == "" {
		f.fail(top, "name is missing; it is what sandboxes give as their snapshot")
	}
	return f, f.err
}

func (f *File) step(i int, item *yaml.Node) {
	field := fmt.Sprintf("setup.%d", i)
	var step warren.BlueprintStep
	if item.Kind == yaml.MappingNode && len(item.Content) == 2 && item.Content[0].Value != "path" {
		f.fail(item, "a step is a command, or a file with a path; %s", quoteHint)
	} else if item.Kind == yaml.MappingNode {
		step.File = new(f.file(field, item))
	} else {
		f.into(field, f.str(&step.Run))("a step", item)
	}
	f.Spec.Setup = append(f.Spec.Setup, step)
}

func (f *File) file(field string, item *yaml.Node) (file warren.BlueprintFile) {
	f.lines[field] = item.Line
	filled := false
	f.mapping("a file", item, keys{
		"path":   f.into(field+".path", f.str(&file.Path)),
		"source": f.into(field+".source", f.str(&file.Source)),
		"content": f.into(field+".content", func(key string, n *yaml.Node) {
			filled = true
			f.str(&file.Content)(key, n)
		}),
		"mode": f.into(field+".mode", f.mode(&file.Mode)),
	})
	if file.Path == "" || file.Source == "" && !filled {
		f.fail(item, "a file needs its path in the sandbox, and a source or content")
	}
	return file
}

func (f *File) variables(to *map[string]string) reader {
	return func(key string, n *yaml.Node) {
		*to = map[string]string{}
		f.entries(key, n, func(name, value *yaml.Node) {
			var text string
			f.str(&text)(name.Value, value)
			(*to)[name.Value] = text
		})
	}
}

// dockerfile takes a path, or keys like those of a build in Compose.
func (f *File) dockerfile(key string, n *yaml.Node) {
	d := &warren.Dockerfile{}
	f.Spec.Dockerfile = d
	if n.Kind == yaml.MappingNode {
		f.mapping(key, n, keys{
			"file":    f.into("dockerfile", f.str(&d.Source)),
			"context": f.into("dockerfile.context", f.str(&d.Context)),
			"args":    f.into("dockerfile.args", f.variables(&d.Args)),
			"target":  f.into("dockerfile.target", f.str(&d.Target)),
		})
	} else {
		f.str(&d.Source)(key, n)
	}
}

func (f *File) proxyConfig(_ string, n *yaml.Node) {
	part, err := proxyfile.Parse(f.path, n)
	maps.Copy(f.lines, part.Lines)
	f.Spec.ProxyConfig = &part.Config
	f.err = cmp.Or(f.err, err)
}

// Locate adds the file and line to an error that blames one of the spec's fields.
func (f *File) Locate(err error) error { return yamlfile.Locate(err, f.path, f.lines) }
