package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/pflag"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

func parseEgress(t *testing.T, args ...string) (*egressFlags, error) {
	f, flags := new(egressFlags), pflag.NewFlagSet("serve", pflag.ContinueOnError)
	f.add(flags)
	testenv.Must(t, flags.Parse(args))
	return f, f.check()
}

func TestANodeDoesNotStartWithAProxyThatItCannotUse(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "socks5://user:hunter2@127.0.0.1:1")
	_, err := parseEgress(t)
	testenv.Fails(t, err, nil, "$HTTPS_PROXY", "--egress-proxy")
	testenv.Equal(t, "the password is quoted", strings.Contains(err.Error(), "hunter2"), false)
	_, err = parseEgress(t, "--egress-proxy", "none")
	testenv.Must(t, err)
}

func TestAPullReachesAClosedAddressOnlyIfTheOperatorNamesItOrForAnAdmin(t *testing.T) {
	registry := testimage.NewRegistry(t, false)
	registry.Push(t, "app:1", testimage.Image(t, v1.Config{}, testimage.Gzip(t, testimage.File("a", "text"))))
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.Host})
	serve := func(handler http.HandlerFunc) string {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	var calls atomic.Int32
	inner := serve(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		if r.URL.Path == "/token" {
			fmt.Fprint(w, `{"token": "t"}`)
			return
		}
		forward.ServeHTTP(w, r)
	})
	redirects := serve(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/blobs/") {
			http.Redirect(w, r, "http://"+inner+r.URL.Path, http.StatusTemporaryRedirect)
			return
		}
		forward.ServeHTTP(w, r)
	})
	delegates := serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" {
			w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token"`, inner))
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		forward.ServeHTTP(w, r)
	})
	open := func(config images.Config, args ...string) *images.Store {
		f, err := parseEgress(t, append(args, "--private-registry", redirects, "--private-registry", delegates)...)
		testenv.Must(t, err)
		config.Dir, config.Reach = t.TempDir(), f.pullReach()
		store, err := images.Open(config)
		testenv.Must(t, err)
		t.Cleanup(store.Close)
		return store
	}

	for _, host := range []string{inner, redirects, delegates} {
		ref, store := host+"/app:1", open(images.Config{})
		image, _, err := store.Pull(t.Context(), "admin", ref, &images.Credentials{Admin: true}, nil)
		testenv.Must(t, err)
		// Neither what the admin's pull cached nor the connections that it left are of use to a member.
		calls.Store(0)
		_, _, err = store.Pull(t.Context(), "ann", ref, nil, nil)
		testenv.Fails(t, err, warren.ErrForbidden, inner, "a loopback address", "--private-registry")
		_, _, err = store.PullAgain(t.Context(), "ann", images.Former{Ref: ref, ID: strings.Repeat("a", 64), Digest: image.Digest, Packed: true}, nil)
		testenv.Fails(t, err, warren.ErrForbidden)
		testenv.Equal(t, "calls", calls.Load(), 0)

		for _, store := range []*images.Store{
			open(images.Config{}, "--private-registry", inner),
			open(images.Config{}, "--egress-allow-private", "127.0.0.1"),
			open(images.Config{Insecure: []string{inner}}),
			open(images.Config{Mirrors: map[string][]string{registry.Host: {"http://" + inner}}}),
		} {
			_, _, err := store.Pull(t.Context(), "ann", ref, nil, nil)
			testenv.Must(t, err)
		}
	}
}
