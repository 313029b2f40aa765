package testenv

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// Must ends the test if there is an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test unless got and want are deeply equal.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

// Contains fails the test unless text holds every part.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from %q", part, text)
		}
	}
}

// Fails checks that err is of the class, if one is given, and says every part.
func Fails(t testing.TB, err, class error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one that says %q", parts)
	}
	if class != nil && !errors.Is(err, class) {
		t.Errorf("got %q, want an error of the class %q", err, class)
	}
	Contains(t, err.Error(), parts...)
}

// SameLines is [Equal] for long lists in any order. It shows only the lines that differ.
func SameLines(t testing.TB, what string, got, want []string) {
	t.Helper()
	surplus := map[string]int{}
	for _, line := range got {
		surplus[line]++
	}
	for _, line := range want {
		surplus[line]--
	}
	for _, line := range slices.Sorted(maps.Keys(surplus)) {
		if surplus[line] > 0 {
			t.Errorf("%s has %s", what, line)
		} else if surplus[line] < 0 {
			t.Errorf("%s lacks %s", what, line)
		}
	}
}
