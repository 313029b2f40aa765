package warren_test

import (
	"encoding/json"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAStartupCommandIsAStringOrAList(t *testing.T) {
	for text, want := range map[string]string{`"a b"`: `"a b"`, `["a b", ""]`: `["a b",""]`, `[]`: `""`, `null`: `""`} {
		command := warren.StartupCommand{Line: "old"}
		testenv.Must(t, json.Unmarshal([]byte(text), &command))
		written, err := json.Marshal(command)
		testenv.Must(t, err)
		testenv.Equal(t, text, string(written), want)
	}
	testenv.Fails(t, json.Unmarshal([]byte(`["a", 1]`), new(warren.StartupCommand)), warren.ErrInvalid, "a list of strings")
}
