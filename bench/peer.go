package bench

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

//go:embed interp/peer.py
var peerProgram string

// peer is a Python process that takes trials with quickjs-rs.
type peer struct {
	process  *exec.Cmd
	trials   io.WriteCloser
	outcomes *json.Decoder
}

func startPeer(ctx context.Context, python string) (_ *peer, err error) {
	p := &peer{process: exec.CommandContext(ctx, python, "-c", peerProgram)}
	p.process.Stderr = os.Stderr
	if p.trials, err = p.process.StdinPipe(); err != nil {
		return nil, err
	}
	outcomes, err := p.process.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.outcomes = json.NewDecoder(outcomes)
	if err := p.process.Start(); err != nil {
		return nil, fmt.Errorf("start the peer: %w", err)
	}
	return p, nil
}

func (p *peer) take(t trial) (o outcome, err error) {
	if err := json.NewEncoder(p.trials).Encode(t); err != nil {
		return o, err
	}
	err = p.outcomes.Decode(&o)
	return o, err
}

func (p *peer) close() error {
	closeErr := p.trials.Close()
	waitErr := p.process.Wait()
	return errors.Join(closeErr, waitErr)
}
