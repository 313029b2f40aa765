package cli

import (
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestBenchSaysHowToGetItsProgram(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	root := NewRoot()
	root.SetArgs([]string{"bench", "--only", "create"})
	testenv.Fails(t, root.Execute(), nil, "warren-bench is neither beside", "make build")
}
