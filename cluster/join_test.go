package cluster

import (
	"encoding/base64"
	"encoding/json"
	"path/filepath"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/peer"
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

func TestARefusedNameLeavesTheKeyOfAnUnfinishedJoin(t *testing.T) {
	dir, unfinished := t.TempDir(), peer.NewIdentity("b")
	testenv.Must(t, unfinished.Save(filepath.Join(dir, peerDir)))
	first := mustStart(t, t.TempDir(), "a", "")

	_, err := start(t, dir, "not/a/name", tokenOf(t, first, time.Hour))
	testenv.Fails(t, err, warren.ErrInvalid, "can't be the name")

	stored, err := peer.LoadIdentity(filepath.Join(dir, peerDir))
	testenv.Must(t, err)
	testenv.Equal(t, "the stored name and key", []string{stored.Name, stored.Key()}, []string{"b", unfinished.Key()})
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
