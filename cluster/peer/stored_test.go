package peer

import (
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/warren-sandbox/warren/internal/testenv"
)

// The fixture's keys were made for it, and guard nothing.
func TestFormatVersion1StillProvesItsNodeAndANewerOneIsRefused(t *testing.T) {
	id, idErr := LoadIdentity("testdata/v1")
	roster, err := LoadRoster("testdata/v1")
	testenv.Must(t, errors.Join(idErr, err))
	testenv.Keeps(t, "testdata/v1/"+identityFile, id)
	testenv.Keeps(t, "testdata/v1/"+rosterFile, roster)

	certificate, err := id.certify(time.Now())
	testenv.Must(t, err)
	chain, err := x509.ParseCertificates(append(certificate.Certificate[0], certificate.Certificate[1]...))
	testenv.Must(t, err)
	testenv.Must(t, chain[0].CheckSignatureFrom(chain[1]))
	testenv.Must(t, roster.admit(id.Name, id.Key()))
	testenv.Fails(t, roster.admit("gone", "k"), ErrRemoved)

	dir := t.TempDir()
	testenv.Must(t, os.WriteFile(filepath.Join(dir, identityFile), []byte(`{"version":2,"seed":[]}`), 0o600))
	_, err = LoadIdentity(dir)
	testenv.Fails(t, err, nil, "format version 2")
}

func TestTheProtocolsKeepTheirReleasedNames(t *testing.T) {
	spoken := NewNetwork(Roster{}, nil).arrivals
	for _, p := range []Protocol{"warren-raft/1", "warren-packets/1", "warren-gossip/1", "warren-calls/1", "warren-relay/1", "warren-join/1"} {
		testenv.Equal(t, string(p)+" is spoken", spoken[p] != nil, true)
	}
}
