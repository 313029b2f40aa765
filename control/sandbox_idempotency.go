package control

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/sandbox"
)

const maxIdempotencyKey = 255

// idempotency returns what a retry of a create is known by. Stored digests are compared
// with those of later releases, so a field that a request leaves out must add nothing.
func (n NewSandbox) idempotency() (sandbox.Idempotency, error) {
	if n.IdempotencyKey == "" {
		return sandbox.Idempotency{}, nil
	}
	for _, r := range n.IdempotencyKey {
		if r < ' ' || r > '~' || len(n.IdempotencyKey) > maxIdempotencyKey {
			return sandbox.Idempotency{}, warren.Invalidf("", "Idempotency-Key may have up to %d printable ASCII characters", maxIdempotencyKey)
		}
	}
	config := catalog.CloneProxyConfig(n.ProxyConfig)
	if config != nil {
		dropOpaqueValues(config)
	}
	var mounts *warren.MountConfig
	if n.MountConfig != nil {
		mounts = &catalog.CloneMounts(&sandbox.Mounts{MountConfig: *n.MountConfig}).MountConfig
		dropOpaqueValues(&warren.ProxyConfig{Rules: []warren.ProxyRule{{AWS: mounts.Auth.AWS, GCP: mounts.Auth.GCP}}})
	}
	data, err := json.Marshal(struct {
		Settings      Settings             `json:"settings"`
		ProxyConfig   *warren.ProxyConfig  `json:"proxy_config,omitempty"`
		Snapshot      string               `json:"snapshot,omitempty"`
		Labels        map[string]string    `json:"labels,omitempty"`
		Ephemeral     bool                 `json:"ephemeral,omitempty"`
		RestoreMemory *bool                `json:"restore_memory,omitempty"`
		Node          string               `json:"node,omitempty"`
		RunEntrypoint bool                 `json:"run_entrypoint,omitempty"`
		Volumes       []warren.VolumeMount `json:"volumes,omitempty"`
		MountConfig   *warren.MountConfig  `json:"mount_config,omitempty"`
		Deadline      warren.Timeout       `json:"deadline,omitzero"`
		Exposure      *Exposure            `json:"exposure,omitempty"`
	}{
		n.Settings, config, n.Snapshot, n.Labels, n.Ephemeral, n.RestoreMemory, n.Node, n.RunEntrypoint, n.Volumes, mounts,
		n.Deadline, n.Exposure,
	})
	return sandbox.Idempotency{Key: n.IdempotencyKey, Request: fmt.Sprintf("%x", sha256.Sum256(data))}, err
}

// dropOpaqueValues keeps a short secret from being found from its digest.
func dropOpaqueValues(config *warren.ProxyConfig) {
	for slot := range credential.Slots(config) {
		if slot.Type == warren.Opaque {
			slot.Value = ""
		}
	}
}

// answerRetry answers a try with what it or an earlier one made, as that is now. It never
// removes it, since another try may have been given it.
func (c *Creator) answerRetry(
	ctx context.Context, sb sandbox.Record, n NewSandbox, retry sandbox.Idempotency, limit time.Duration,
) (_ warren.Sandbox, err error) {
	if sb.Idempotency != retry {
		return warren.Sandbox{}, warren.Errorf(warren.ErrConflict,
			"that Idempotency-Key made sandbox %q with other settings; repeat those, or use a new key", sb.Name)
	}
	// One that is ready may still wait for its mounts.
	if !n.NoWait && (sb.Provisioning() || sb.Ready() && sb.Mounts != nil) {
		waiting, cancel := context.WithTimeoutCause(ctx, limit, warren.Errorf(warren.ErrTimeout,
			"sandbox %s wasn't ready within the timeout of %s, and is still starting; send the request again to go on waiting", sb.ID, limit))
		defer cancel()
		sb, err = c.owners.wait(waiting, sb.ID)
	}
	switch {
	case errors.Is(err, warren.ErrNotFound) && sb.ID == "":
		return warren.Sandbox{}, warren.Errorf(warren.ErrConflict, "the sandbox was deleted before it was ready")
	case !n.NoWait && sb.Phase == sandbox.Failed:
		return warren.Sandbox{}, warren.Errorf(warren.ErrBootFailed,
			"sandbox %s failed: %s; start it, or delete it to free its Idempotency-Key", sb.ID, sb.Message)
	}
	return c.views.show(sb), err
}
