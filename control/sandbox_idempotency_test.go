package control

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// A create may be tried again after an upgrade.
func TestARequestsDigestStaysAsItWasReleased(t *testing.T) {
	config := &warren.ProxyConfig{Rules: []warren.ProxyRule{{Name: "r", Headers: []warren.ProxyHeader{{Name: "A", ProxyValue: warren.ProxyValue{Type: warren.Opaque, Value: "hidden"}}}}}}
	got, err := NewSandbox{Settings: Settings{VCPUs: new(2), ProxyConfig: config}, Snapshot: "app", NoWait: true, IdempotencyKey: "k"}.idempotency()
	testenv.Must(t, err)
	const hashed = `{"settings":{"vcpus":2,"run_config":{}},"proxy_config":{"rules":[{"name":"r","headers":[{"name":"A","type":"opaque"}]}]},"snapshot":"app"}`
	testenv.Equal(t, "the digest", got.Request, fmt.Sprintf("%x", sha256.Sum256([]byte(hashed))))
}
