package control

import (
	"encoding/json"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

// Users keep download links for as long as their sandboxes last.
func TestTheClaimsOfVersion1OpenWhole(t *testing.T) {
	const stored = `{"sub":"b","aud":["download"],"exp":4000000000,"link":"l","port":80,"keep_host":true,"path":"/a","type":"text/csv","inline":true}`
	var said claims
	testenv.Must(t, json.Unmarshal([]byte(stored), &said))
	again, err := json.Marshal(said)
	testenv.Must(t, err)
	testenv.Equal(t, "the claims", string(again), stored)
}
