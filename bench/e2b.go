package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
)

func measureE2B(ctx context.Context, r *rig, m *Measure) error {
	node, err := r.node(ctx)
	if err != nil {
		return err
	}
	var theirCommands, ourCommands []time.Duration
	throughE2B := func() (time.Duration, error) {
		began := time.Now()
		sb, err := createE2B(ctx, node)
		if err != nil {
			return 0, err
		}
		defer settle()
		ready := time.Since(began)
		if err := runE2B(ctx, node, sb); err != nil {
			return 0, err
		}
		took := time.Since(began)
		theirCommands = append(theirCommands, took-ready)
		return took, node.Admin.DeleteSandbox(ctx, sb.Address)
	}
	throughOurs := creating(ctx, node.Admin, client.SandboxSpec{}, func(c created) { ourCommands = append(ourCommands, c.command()) })
	times, err := inTurn(6*r.Rounds, throughE2B, throughOurs)
	if err != nil {
		return err
	}
	theirs := m.times("Create to first command, through E2B's API", times[0]...)
	m.times("  Of which the command, in a login shell", theirCommands[1:]...)
	ours := m.times("Create to first command, through our own", times[1]...)
	m.times("  Of which the command", ourCommands[1:]...)
	m.atMost("A create through E2B's API against our own", theirs/ours, 1.1, ratio)
	return nil
}

type e2bSandbox struct {
	Address string `json:"sandboxID"`
	Token   string `json:"envdAccessToken"`
}

func createE2B(ctx context.Context, node *nodeproc.Node) (sb e2bSandbox, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, node.Endpoint+"/e2b/v2/sandboxes", strings.NewReader(`{"templateID":"base"}`))
	if err != nil {
		return sb, err
	}
	req.Header.Set("X-Api-Key", node.AdminKey)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return sb, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusCreated {
		return sb, fmt.Errorf("E2B's create answered %s", resp.Status)
	}
	err = json.NewDecoder(resp.Body).Decode(&sb)
	return sb, err
}

// runE2B sends what the SDKs do, which is a login shell of the sandbox's ordinary user.
func runE2B(ctx context.Context, node *nodeproc.Node, sb e2bSandbox) error {
	start, err := structpb.NewStruct(map[string]any{
		"process": map[string]any{"cmd": "/bin/bash", "args": []any{"-l", "-c", firstLine}}, "stdin": false,
	})
	if err != nil {
		return err
	}
	req := connect.NewRequest(start)
	req.Header().Set("E2b-Sandbox-Id", sb.Address)
	req.Header().Set("X-Access-Token", sb.Token)
	url := node.Endpoint + "/e2b/process.Process/Start"
	process := connect.NewClient[structpb.Struct, structpb.Struct](http.DefaultClient, url, connect.WithProtoJSON())
	stream, err := process.CallServerStream(ctx, req)
	if err != nil {
		return err
	}
	defer stream.Close()
	var output []byte
	for stream.Receive() {
		var message struct {
			Event struct{ Data struct{ Stdout []byte } }
		}
		// It was read from JSON.
		text, _ := stream.Msg().MarshalJSON()
		if err := json.Unmarshal(text, &message); err != nil {
			return err
		}
		output = append(output, message.Event.Data.Stdout...)
	}
	if stream.Err() == nil && string(output) != firstOutput {
		return fmt.Errorf("the command gave %q", output)
	}
	return stream.Err()
}
