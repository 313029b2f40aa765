package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/warren-sandbox/warren"
)

// RunCode runs code in a sandbox's Jupyter kernel, which keeps its variables between calls, and gives each event
// to handle as it comes. An error that the code raises is an event. The end of ctx interrupts the code.
func (c *Client) RunCode(ctx context.Context, sandbox string, code warren.Code, handle func(warren.CodeEvent)) error {
	base, err := c.dataplane(ctx, sandbox)
	if err != nil {
		return err
	}
	body, err := json.Marshal(code)
	if err != nil {
		return err
	}
	resp, err := c.send(ctx, http.MethodPost, base+"/code", "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	lines.Buffer(nil, maxReply)
	for lines.Scan() {
		var event warren.CodeEvent
		if err := json.Unmarshal(lines.Bytes(), &event); err != nil {
			return fmt.Errorf("read what came of the code: %w", cmp.Or(lines.Err(), err))
		}
		if event.Type == warren.CodeEnd {
			return nil
		}
		handle(event)
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("the code was interrupted, since one of its results is over %d MiB; save that to a file", maxReply>>20)
	}
	return c.transportError(ctx, cmp.Or(lines.Err(), io.ErrUnexpectedEOF), false)
}
