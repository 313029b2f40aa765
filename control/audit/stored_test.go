package audit

import (
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAnEventOfVersion1KeepsEveryField(t *testing.T) {
	testenv.Reads(t, "testdata/event-v1.json", &warren.Event{})
}
