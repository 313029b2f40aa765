package cluster

import (
	"encoding/base64"
	"encoding/json"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const tokenV1 = "wrn_join1_eyJhIjpbIjE5Mi4wLjIuMTo3NzAxIl0sInAiOiJwaW4iLCJjIjoiaWQiLCJnIjozLCJzIjoic2VjcmV0In0"

type joining struct {
	Application application
	Admission   admission
}

func TestATokenAndAJoinOfVersion1OpenWhole(t *testing.T) {
	got, err := parseToken(tokenV1)
	testenv.Must(t, err)
	testenv.Equal(t, "the token", got, token{Addresses: []string{"192.0.2.1:7701"}, Pin: "pin", Cluster: "id", Generation: 3, Secret: "secret"})
	testenv.Reads(t, "testdata/join-v1.json", &joining{})
}

func FuzzJoinToken(f *testing.F) {
	for _, seed := range []string{tokenV1, " " + tokenV1 + "\n", tokenV1[:30], "wrn_join2_e30", "wrn_join1_e30"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parseToken(text)
		if err != nil {
			testenv.Fails(t, err, warren.ErrInvalid, "--join")
			return
		}
		data, _ := json.Marshal(got)
		again, err := parseToken(tokenPrefix + base64.RawURLEncoding.EncodeToString(data))
		testenv.Must(t, err)
		testenv.Equal(t, "the token, written again", again, got)
	})
}
