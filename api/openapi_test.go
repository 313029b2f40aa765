package api

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestTheDescriptionIsValidAndMatchesTheServer(t *testing.T) {
	doc, err := openapi3.NewLoader().LoadFromData(description)
	testenv.Must(t, err)
	testenv.Must(t, doc.Validate(t.Context()))

	s := &server{metrics: &metrics{}}
	served := []string{"HEAD " + prefix + "/{id}/download"}
	add := func(base string, patterns ...string) {
		for _, pattern := range patterns {
			served = append(served, strings.Replace(strings.Replace(pattern, "/", base+"/", 1), "...", "", 1))
		}
	}
	add("", slices.Collect(maps.Keys(s.openRoutes()))...)
	add("", slices.Collect(maps.Keys(s.ownRoutes()))...)
	add("", slices.Collect(maps.Keys(s.interpreterRoutes()))...)
	add(prefix+"/{id}", slices.Collect(maps.Keys(s.dataRoutes()))...)
	for _, routes := range []map[string]operation{s.sandboxRoutes(), s.snapshotRoutes(), s.registryRoutes(), s.volumeRoutes()} {
		add(prefix, slices.Collect(maps.Keys(routes))...)
	}
	var described []string
	for path, item := range doc.Paths.Map() {
		for method := range item.Operations() {
			described = append(described, method+" "+path)
		}
	}
	slices.Sort(served)
	slices.Sort(described)
	testenv.Equal(t, "routes", described, served)

	for _, object := range []any{
		warren.Sandbox{}, warren.Snapshot{}, warren.Registry{}, warren.Key{}, warren.Node{}, warren.RunConfig{},
		warren.Blueprint{}, warren.BlueprintSpec{}, warren.BlueprintFile{}, warren.BuildSpec{}, warren.Dockerfile{}, warren.Storage{}, warren.StorageItem{},
		warren.ServiceURL{}, warren.Service{}, warren.DownloadURL{}, warren.Secret{}, warren.Approval{}, warren.Event{}, warren.RuleOfTwo{},
		warren.ProxyConfig{}, warren.AccessControl{}, warren.ProxyRule{}, warren.ProxyValue{}, warren.ProxyHeader{}, warren.ProxyCallback{},
		warren.BasicAuth{}, warren.AWSAuth{}, warren.GCPAuth{}, warren.Quota{}, warren.QuotaLimits{}, warren.Usage{}, warren.NodeCapacity{},
		warren.UsageReport{}, warren.SandboxUsage{}, warren.JoinToken{}, warren.Failover{}, warren.Interpreter{}, warren.InterpreterSpec{}, warren.Tool{}, warren.Capabilities{},
		warren.FetchCapability{}, warren.SandboxCapability{}, warren.InterpreterLimits{}, warren.Evaluation{}, warren.ToolCall{}, warren.ToolResult{}, warren.ScriptError{},
		warren.Volume{}, warren.VolumeAttachment{}, warren.VolumeMount{}, warren.SandboxVolume{}, warren.VolumeFile{},
		warren.MountConfig{}, warren.Mount{}, warren.S3Mount{}, warren.GCSMount{}, warren.GitMount{},
	} {
		var fields []string
		for _, field := range reflect.VisibleFields(reflect.TypeOf(object)) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
				fields = append(fields, name)
			}
		}
		slices.Sort(fields)
		name := reflect.TypeOf(object).Name()
		testenv.Equal(t, name, slices.Sorted(maps.Keys(doc.Components.Schemas[name].Value.Properties)), fields)
	}
}
