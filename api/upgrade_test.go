package api

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestANodeThatIsTooOldForItsCatalogSaysSoAndStillAnswersReads(t *testing.T) {
	c := newAdmin(t, "")
	c.expect(201, "POST boxes", `{"name":"a"}`)
	var later catalog.Request
	term, _ := c.catalog.Leading()
	testenv.Must(t, json.Unmarshal(fmt.Appendf(nil, `{"kind":"commit","proposal":{"term":%d,"by":"n"},"command":{"version":99}}`, term), &later))
	c.catalog.Answer(t.Context(), later)

	c.expect(503, "GET /readyz", "", "node n can't follow the catalog", "format version 99")
	c.expect(503, "POST /v1/keys", `{"user":"u"}`, "format version 99")
	c.expect(200, "GET /v1/nodes", "", `"not_ready"`, "too old to read the catalog")
	c.expect(200, "GET /healthz", "")
	c.expect(200, "GET boxes/a", "")
}
