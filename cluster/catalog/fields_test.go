package catalog

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

// fieldsOf adds the path of each field that a type stores, with the version that its tags say it came with.
func fieldsOf(t reflect.Type, path string, since int, fields map[string]int) {
	switch {
	case t.Kind() == reflect.Pointer, t.Kind() == reflect.Slice:
		fieldsOf(t.Elem(), path, since, fields)
	case t.Kind() == reflect.Struct && !t.Implements(reflect.TypeFor[json.Marshaler]()):
		for field := range t.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			tagged, _ := strconv.Atoi(field.Tag.Get("since"))
			if field.Anonymous && name == "" {
				fieldsOf(field.Type, path, max(since, tagged), fields)
			} else if field.IsExported() && name != "-" {
				fieldsOf(field.Type, path+"."+name, max(since, tagged), fields)
			}
		}
	default:
		fields[path] = since
	}
}

// pathsIn adds the path of each field in decoded JSON.
func pathsIn(v any, path string, paths map[string]bool) {
	paths[path] = true
	switch v := v.(type) {
	case []any:
		for _, element := range v {
			pathsIn(element, path, paths)
		}
	case map[string]any:
		for name, inner := range v {
			pathsIn(inner, path+"."+name, paths)
		}
	}
}

// A field that an earlier release doesn't know stops that release, so it must wait for the cluster version.
func TestEachStoredFieldIsInTheFixturesFromItsVersionOn(t *testing.T) {
	fields := map[string]int{}
	fieldsOf(reflect.TypeFor[raftSnapshot](), "", 0, fields)
	for version := OldestWritten; version <= FormatVersion; version++ {
		fixture := fmt.Sprintf("testdata/checkpoint-v%d.json", version)
		data, err := os.ReadFile(fixture)
		testenv.Must(t, err)
		var decoded any
		testenv.Must(t, json.Unmarshal(data, &decoded))
		stored := map[string]bool{}
		pathsIn(decoded, "", stored)
		for path, since := range fields {
			if since <= version && !stored[path] {
				t.Errorf("%s lacks %s; a new field needs a new version, a since tag and a new fixture", fixture, path)
			} else if since > version && stored[path] {
				t.Errorf("%s has %s, whose tag says version %d", fixture, path, since)
			}
		}
	}
}
