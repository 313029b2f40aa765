package cli

import (
	"testing"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAReportsFindingsHaveNothingOfTheNodesUsers(t *testing.T) {
	id := uuid.NewString()
	findings := []finding{
		{"sandboxes on pmem", warning, "move them off: " + listed([]string{id, id})},
		{"assets", missing, "get http://me:hunter2@mirror.test/a: refused"},
		{"node", warning, "n1 is not ready: alice's sandbox is in the way"},
	}
	testenv.Equal(t, "the report's", shareable(findings), []finding{
		{"sandboxes on pmem", warning, "move them off: [id] [id]"},
		{"assets", missing, "get http://[redacted]@mirror.test/a: refused"},
		{"node", warning, "left out of the report"},
	})
	testenv.Contains(t, findings[0].Detail, id)
}
