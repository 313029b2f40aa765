package client

import (
	"context"
	"net/http"
	"net/url"
)

// Filter narrows a list. The zero value keeps all that the caller has.
type Filter struct {
	NameContains string
	Status       string
	// Labels must all hold. Each is "key" or "key=value".
	Labels []string
	// Own leaves out what others share.
	Own bool
	// AllUsers lists every user's. It needs an admin key.
	AllUsers bool
}

func (f Filter) query() url.Values {
	q := url.Values{"label": f.Labels}
	setIf(q, "name_contains", f.NameContains)
	setIf(q, "status", f.Status)
	if f.Own {
		q.Set("created_by", "me")
	}
	if f.AllUsers {
		q.Set("all", "true")
	}
	return q
}

func setIf(q url.Values, key, value string) {
	if value != "" {
		q.Set(key, value)
	}
}

// list fetches every page of a collection. The result is never nil.
func list[T any](ctx context.Context, c *Client, path string, q url.Values) ([]T, error) {
	all := []T{}
	for {
		page, err := call[struct {
			Items []T    `json:"items"`
			Next  string `json:"next_cursor"`
		}](ctx, c, http.MethodGet, path+"?"+q.Encode(), nil)
		if err != nil {
			return nil, err
		}
		all = append(all, page.Items...)
		if page.Next == "" {
			return all, nil
		}
		q.Set("cursor", page.Next)
	}
}
