package control

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/control/outbound"
)

const (
	backupKind    = "warren catalog backup"
	backupVersion = 1
)

// Backups exports the catalog, encrypted.
type Backups struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	sealer  *seal.Sealer

	auditor *auditor
}

// backupHead is the first line of a backup. The rest is the catalog, compressed, and then
// sealed with that line as its purpose. It holds what even an admin may not read.
type backupHead struct {
	Kind    string    `json:"kind"`
	Version int       `json:"version"`
	TakenAt time.Time `json:"taken_at"`
	KeyID   string    `json:"key_id"`
}

// Create returns the catalog with every change so far.
func (b *Backups) Create(ctx context.Context, caller Caller) ([]byte, error) {
	if !caller.admin() {
		return nil, errNodesAreAdmins
	} else if err := b.catalog.Sync(ctx); err != nil {
		return nil, err
	}
	// The nodes that join later can then join a cluster that is restored from this. A full disk must not stop it.
	_, _ = b.cluster.Identify(ctx)
	exported, err := b.catalog.Export()
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := w.Write(exported); err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	head, err := json.Marshal(backupHead{backupKind, backupVersion, time.Now().UTC(), b.sealer.Seal(nil, "").KeyID})
	if err != nil {
		return nil, err
	}
	b.auditor.record(caller, warren.Event{Type: "catalog.backed_up", User: systemUser})
	return slices.Concat(head, []byte("\n"), b.sealer.Seal(packed.Bytes(), string(head)).Data), nil
}

// OpenBackup returns the catalog in a backup, and when it was taken.
func OpenBackup(backup []byte, sealKeyPath string) (exported []byte, takenAt time.Time, _ error) {
	line, sealed, _ := bytes.Cut(backup, []byte("\n"))
	var head backupHead
	if json.Unmarshal(line, &head) != nil || head.Kind != backupKind {
		return nil, takenAt, errors.New("it is not a file that `warren cluster backup` wrote")
	} else if head.Version != backupVersion {
		return nil, takenAt, fmt.Errorf(
			"it has format version %d, and this release reads version %d; use the release that wrote it, or a newer one",
			head.Version, backupVersion)
	}
	// A missing key would be made anew.
	if _, err := os.Stat(sealKeyPath); err != nil {
		return nil, takenAt, fmt.Errorf("it needs the %s of a node of the cluster that it was taken from: %w", outbound.SealKeyFile, err)
	}
	sealer, err := seal.Open(sealKeyPath)
	if err != nil {
		return nil, takenAt, err
	}
	packed, err := sealer.Unseal(catalog.Sealed{KeyID: head.KeyID, Data: sealed}, string(line))
	if err != nil {
		return nil, takenAt, fmt.Errorf("it is damaged, or %s is another cluster's: %w", sealKeyPath, err)
	}
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		exported, err = io.ReadAll(r)
	}
	return exported, head.TakenAt, err
}
