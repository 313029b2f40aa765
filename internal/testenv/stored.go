package testenv

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"testing"
)

// Reads decodes a fixture in JSON into v, which must keep all of it.
func Reads(t testing.TB, fixture string, v any) {
	t.Helper()
	stored, err := os.ReadFile(fixture)
	Must(t, err)
	Must(t, json.Unmarshal(stored, v))
	Keeps(t, fixture, v)
}

// Keeps fails the test unless v, as JSON, has all that a fixture does. It may have more, as a later release's would.
func Keeps(t testing.TB, fixture string, v any) {
	t.Helper()
	stored, err := os.ReadFile(fixture)
	Must(t, err)
	again, err := json.Marshal(v)
	Must(t, err)
	now := leaves(t, again)
	for path, want := range leaves(t, stored) {
		Equal(t, fixture+path, now[path], want)
	}
}

// leaves returns JSON's plain values by their paths.
func leaves(t testing.TB, data []byte) map[string]any {
	found := map[string]any{}
	var walk func(path string, v any)
	walk = func(path string, v any) {
		switch v := v.(type) {
		case map[string]any:
			for key, inner := range v {
				walk(path+" "+key, inner)
			}
		case []any:
			for i, inner := range v {
				walk(fmt.Sprint(path, " ", i), inner)
			}
		default:
			found[path] = v
		}
	}
	var top any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	Must(t, decoder.Decode(&top))
	walk("", top)
	return found
}
