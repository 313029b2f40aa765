package approval

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/warren-sandbox/warren"
)

const (
	// SignatureHeader carries what [Webhook.Sign] returns.
	SignatureHeader = "X-Warren-Signature-JWT"
	// answerWait leaves a server time to ask a person itself.
	answerWait = 5 * time.Minute
	tries      = 8
)

// Webhook tells the operator's server of each question, and takes any decision in its answer.
type Webhook struct {
	URL    string
	Queue  *Queue
	Client *http.Client
	Sign   func(url string, body []byte) (string, error)
	Log    *slog.Logger
}

// Announce returns once the server has heard of an approval, or that no longer matters.
func (w Webhook) Announce(ctx context.Context, id string) {
	for try := range tries {
		a, err := w.Queue.catalog.Approval(id)
		if err != nil || a.Status != warren.ApprovalPending || !live(a) {
			return
		}
		err = w.send(ctx, a.Approval)
		if err == nil || ctx.Err() != nil {
			return
		}
		w.Log.Warn("tell the approval webhook", "approval", id, "error", err)
		select {
		case <-time.After(time.Second << try):
		case <-ctx.Done():
		}
	}
}

func (w Webhook) send(ctx context.Context, a warren.Approval) error {
	body, err := json.Marshal(map[string]any{"type": "approval.requested", "approval": a})
	if err != nil {
		return err
	}
	signature, err := w.Sign(w.URL, body)
	if err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	req, err := http.NewRequestWithContext(bounded, http.MethodPost, w.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set(SignatureHeader, signature)
	resp, err := w.Client.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		// The URL may hold a token.
		return failed.Err
	} else if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", resp.StatusCode)
	}
	var answer struct {
		Decision string               `json:"decision"`
		Scope    warren.ApprovalScope `json:"scope"`
	}
	// Any other answer leaves the question open.
	_ = json.NewDecoder(io.LimitReader(resp.Body, 64<<10)).Decode(&answer)
	status := map[string]warren.ApprovalStatus{"approve": warren.ApprovalApproved, "deny": warren.ApprovalDenied}[answer.Decision]
	if answer.Decision == "" {
		return nil
	} else if status == "" {
		return fmt.Errorf("its decision is %.40q, and must be approve or deny", answer.Decision)
	}
	_, err = w.Queue.Decide(ctx, a.ID, Decision{Status: status, Scope: cmp.Or(answer.Scope, warren.Once), By: "webhook", IfPending: true})
	return err
}
