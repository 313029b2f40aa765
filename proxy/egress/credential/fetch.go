package credential

import (
	"context"
	"maps"
	"time"
)

const (
	fetchWait = 30 * time.Second
	// maxCached matters where a rule covers a whole domain.
	maxCached = 256
)

// fetched is the headers that another server gave.
type fetched struct {
	headers map[string]string
	until   time.Time
}

// cached returns what fetch last gave for a key, while that is good. Requests that come together share one fetch.
func (in *Injector) cached(ctx context.Context, key string, fetch func(context.Context) (fetched, error)) (fetched, error) {
	in.mu.Lock()
	f := in.cache[key]
	in.mu.Unlock()
	if time.Now().Before(f.until) {
		return f, nil
	}
	return in.fetches.Do(ctx, key, nil, func(ctx context.Context, _ func(string)) (fetched, error) {
		ctx, cancel := context.WithTimeout(ctx, fetchWait)
		defer cancel()
		f, err := fetch(ctx)
		if err != nil {
			return f, err
		}
		in.mu.Lock()
		defer in.mu.Unlock()
		maps.DeleteFunc(in.cache, func(_ string, old fetched) bool { return time.Now().After(old.until) })
		if in.cache == nil || len(in.cache) >= maxCached {
			in.cache = map[string]fetched{}
		}
		in.cache[key] = f
		return f, nil
	})
}
