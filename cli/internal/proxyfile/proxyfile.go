// Package proxyfile reads a proxy config from YAML or JSON, and finds the line of any fault in it.
//
// It is implementation, and no part of Warren's Go API.
package proxyfile

import (
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cli/internal/yamlfile"
)

const top = "proxy_config"

// File is a proxy config as it was read.
type File struct {
	Config warren.ProxyConfig
	yamlfile.Form
}

// Read checks a file's form. The node checks what its values mean: see [yamlfile.Form.Locate].
func Read(path string) (*File, error) {
	n, _, err := yamlfile.Read(path, "proxy config")
	if err != nil {
		return nil, err
	}
	// Taken as it stands, that would drop every limit.
	if len(n.Content) == 0 {
		return nil, warren.Errorf(warren.ErrInvalid, "%s is empty; `warren network --reset` drops a sandbox's config", path)
	}
	return Parse(path, yamlfile.Under(top, n))
}

// Parse reads a config that is part of the file at path.
func Parse(path string, n *yaml.Node) (*File, error) {
	f := &File{Form: yamlfile.Form{Path: path, Top: top}}
	return f, f.Fill(n, &f.Config)
}

// Over returns a config with the file's keys in place of its own. It keeps the
// others, so that adding a rule never drops a limit.
func (f *File) Over(config warren.ProxyConfig) warren.ProxyConfig {
	for member, value := range reflect.ValueOf(f.Config).Fields() {
		name, _, _ := strings.Cut(member.Tag.Get("json"), ",")
		if f.Lines[top+"."+name] > 0 {
			reflect.ValueOf(&config).Elem().FieldByIndex(member.Index).Set(value)
		}
	}
	return config
}
