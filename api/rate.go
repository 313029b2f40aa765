package api

import (
	"fmt"
	"net/http"
	"sync"

	"golang.org/x/time/rate"

	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/cluster/peer"
)

// userRates bounds the requests that each user sends to this node in a second.
type userRates struct {
	// perSecond is also how many may come at once. Zero bounds nothing.
	perSecond int

	mu       sync.Mutex
	limiters map[string]*rate.Limiter
}

// admit reports whether a user's request may go on, and answers it if not.
func (u *userRates) admit(w http.ResponseWriter, r *http.Request, user string) bool {
	err := u.take(w, r, user)
	if err != nil {
		reply.Typed(w, http.StatusTooManyRequests, reply.RateLimited, err.Error())
	}
	return err == nil
}

// take counts a request, or says that it is one too many, and when to try again.
func (u *userRates) take(w http.ResponseWriter, r *http.Request, user string) error {
	// The node that relayed a request has counted it.
	if u.perSecond == 0 || peer.Caller(r.Context()) != "" || u.limiter(user).Allow() {
		return nil
	}
	w.Header().Set("Retry-After", "1")
	return fmt.Errorf("user %q is past this node's limit of %d requests a second (--request-rate); try again", user, u.perSecond)
}

func (u *userRates) limiter(user string) *rate.Limiter {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.limiters[user] == nil {
		u.limiters[user] = rate.NewLimiter(rate.Limit(u.perSecond), u.perSecond)
	}
	return u.limiters[user]
}
