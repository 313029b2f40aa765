package api

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/proxy/ingress"
	"github.com/warren-sandbox/warren/sandbox"
)

// oneServer leads every service URL to a server on loopback.
type oneServer struct {
	ingress.Gate
	address string
}

func (o oneServer) DialService(context.Context, ingress.Site) (net.Conn, error) {
	return net.Dial("tcp", o.address)
}

// listen serves the API on loopback as a node does, with guest behind every service URL.
func (c caller) listen(guest http.HandlerFunc) *httptest.Server {
	backend := httptest.NewServer(guest)
	c.t.Cleanup(backend.Close)
	services := oneServer{c.ops.Ingress, backend.Listener.Addr().String()}
	handler := New(Config{Control: c.ops, Cluster: c.cluster, Ingress: services, Closing: c.t.Context(), Log: slog.New(slog.DiscardHandler)})
	server := httptest.NewUnstartedServer(handler)
	server.Config.ConnContext = ConnContext
	server.Start()
	c.t.Cleanup(server.Close)
	return server
}

// open sends the start of a request. headers end with a line break each.
func open(t *testing.T, server *httptest.Server, route, headers string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	testenv.Must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: node\r\n%s\r\n", route, headers)
	testenv.Must(t, err)
	return conn
}

// newKey returns a caller with a new key, and the route that revokes it.
func (c caller) newKey(user string) (_ caller, revoke string) {
	made := c.expect(201, "POST /v1/keys", `{"user":"`+user+`"}`)
	c.key = made["key"].(string)
	return c, "DELETE /v1/keys/" + made["id"].(string)
}

func (c caller) link(box string, port int) string {
	return c.expect(200, "POST "+box+"/service-url", fmt.Sprintf(`{"port":%d}`, port))["browser_url"].(string)
}

func (c caller) awaitKeyedLinks() {
	testenv.Eventually(c.t, "links can name keys", func() bool { return c.catalog.Version() >= 8 })
}

func TestARevokedKeysTokensEndAndItsUsersOthersDoNot(t *testing.T) {
	admin := newAdmin(t, "")
	admin.awaitKeyedLinks()
	lost, revoke := admin.newKey("m")
	kept, _ := admin.newKey("m")
	box := "boxes/" + lost.expect(201, "POST boxes", `{}`)["id"].(string)
	links := []string{lost.link(box, 80), lost.link(box, 81), kept.link(box, 80)}
	download := lost.expect(200, "POST "+box+"/download-url", `{"path":"/a"}`)["download_url"].(string)
	testenv.Equal(t, "before", admin.statuses(links...), []int{303, 303, 303})
	testenv.Equal(t, "ports", len(kept.expect(200, "GET "+box+"/service-urls", "")["items"].([]any)), 2)

	lost.expect(204, revoke, "")
	testenv.Equal(t, "after", admin.statuses(append(links, download)...), []int{401, 401, 303, 401})
	testenv.Equal(t, "ports", len(kept.expect(200, "GET "+box+"/service-urls", "", `"port":80`)["items"].([]any)), 1)
}

func TestATokenWorksExactlyUntilItsKeyOrItsPortIsRevoked(t *testing.T) {
	type key struct {
		caller
		revoke string
	}
	type token struct {
		link, revokeKey string
		port, status    int
	}
	admin := newAdmin(t, "")
	admin.awaitKeyedLinks()
	box := "boxes/" + admin.member("m").expect(201, "POST boxes", `{}`)["id"].(string)
	var keys []key
	var tokens []*token
	end := func(doomed func(*token) bool) {
		for _, tok := range tokens {
			if doomed(tok) {
				tok.status = 401
			}
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for step := range 80 {
		port, which := 1+random.IntN(4), random.IntN(max(len(keys), 1))
		switch choice := random.IntN(10); {
		case len(keys) == 0 || choice < 2:
			made, revoke := admin.newKey("m")
			keys = append(keys, key{made, revoke})
		case choice == 2:
			admin.expect(204, keys[which].revoke, "")
			end(func(tok *token) bool { return tok.revokeKey == keys[which].revoke })
			keys = slices.Delete(keys, which, which+1)
		case choice == 3:
			keys[which].expect(204, fmt.Sprint("DELETE ", box, "/service-urls?port=", port), "")
			end(func(tok *token) bool { return tok.port == port })
		default:
			tokens = append(tokens, &token{keys[which].link(box, port), keys[which].revoke, port, 303})
		}
		for i, tok := range tokens {
			testenv.Equal(t, fmt.Sprint("token ", i, " at step ", step), admin.statuses(tok.link), []int{tok.status})
		}
	}
}

func TestRevokedKeysLeaveRoomForNewLinks(t *testing.T) {
	admin := newAdmin(t, "")
	admin.awaitKeyedLinks()
	box := "boxes/" + admin.member("m").expect(201, "POST boxes", `{}`)["id"].(string)
	for range 70 {
		job, revoke := admin.newKey("m")
		job.expect(200, "POST "+box+"/download-url", `{"path":"/a"}`)
		admin.expect(204, revoke, "")
	}
}

func TestRevokingAnAdminKeyEndsTheJoinTokens(t *testing.T) {
	admin := newAdmin(t, "")
	other := admin.expect(201, "POST /v1/keys", `{"user":"other","role":"admin"}`)["id"].(string)
	_, revokeMember := admin.newKey("m")
	_, err := admin.catalog.UpdateCluster(t.Context(), func(record *catalog.Cluster) error {
		record.Tokens = []catalog.JoinToken{{Hash: "h", ExpiresAt: time.Now().Add(time.Hour)}}
		return nil
	})
	testenv.Must(t, err)
	admin.expect(204, revokeMember, "")
	testenv.Equal(t, "after a member's", len(admin.catalog.Cluster().Tokens), 1)
	admin.expect(204, "DELETE /v1/keys/"+other, "")
	testenv.Equal(t, "after an admin's", len(admin.catalog.Cluster().Tokens), 0)
}

// earlierKey is newKey for one as releases before the catalog's version 8 stored it.
func (c caller) earlierKey(user, id string) (_ caller, revoke string) {
	c.key = "wrn_" + id
	sum := sha256.Sum256([]byte(c.key))
	key := catalog.Key{Key: warren.Key{ID: id, User: user, Role: warren.RoleMember}, Hash: hex.EncodeToString(sum[:])}
	testenv.Must(c.t, c.catalog.CreateKey(c.t.Context(), key))
	return c, "DELETE /v1/keys/" + id
}

func TestATokenThatNamesNoKeyEndsWithAnyKeyThatMayHaveMadeIt(t *testing.T) {
	admin := newAdmin(t, "")
	admin.awaitKeyedLinks()
	maker, _ := admin.earlierKey("m", "maker")
	_, revokeSibling := admin.earlierKey("m", "sibling")
	friend, _ := admin.earlierKey("friend", "friend")
	id := maker.expect(201, "POST boxes", `{}`)["id"].(string)
	box := "boxes/" + id
	maker.expect(204, "PUT "+box+"/users/friend", "")
	links := []string{maker.link(box, 80), friend.link(box, 80)}
	_, err := admin.catalog.ChangeAccess(t.Context(), id, func(sb *sandbox.Record) error {
		for i := range sb.Links {
			sb.Links[i].KeyID = ""
		}
		return nil
	})
	testenv.Must(t, err)
	links = append(links, maker.link(box, 80))

	_, revokeLater := admin.newKey("m")
	admin.expect(204, revokeLater, "")
	testenv.Equal(t, "after a later key", admin.statuses(links...), []int{303, 303, 303})
	admin.expect(204, revokeSibling, "")
	testenv.Equal(t, "after an earlier key", admin.statuses(links...), []int{401, 303, 303})
	// This is all that an earlier release did to revoke a key.
	testenv.Must(t, admin.catalog.DeleteKey(t.Context(), "friend"))
	testenv.Equal(t, "with no key left", admin.statuses(links...), []int{401, 401, 303})
}

func TestARevokedKeysOpenRequestsEnd(t *testing.T) {
	admin := newAdmin(t, "")
	server := admin.listen(http.NotFound)
	lost, revoke := admin.newKey("m")
	key := "X-Api-Key: " + lost.key + "\r\n"
	poll := open(t, server, "GET /v1/events?type=secret&cursor=oldest&wait_seconds=60", key)
	// The node asks for the body only once it has let the request in.
	held := open(t, server, "POST "+prefix+"/boxes", key+"Content-Length: 2\r\nExpect: 100-continue\r\n")
	testenv.Contains(t, readReply(t, held), "100 Continue")

	admin.expect(204, revoke, "")
	testenv.Contains(t, readReply(t, poll), "HTTP/1.1 401 ", "revoked")
	rest, err := io.ReadAll(held)
	testenv.Must(t, err)
	testenv.Equal(t, "what a request that never sends its body is told", string(rest), "")
}

func TestAnOpenServiceConnectionOutlastsItsTokenAndNotItsKey(t *testing.T) {
	admin := newAdmin(t, "")
	ended := make(chan string, 3)
	server := admin.listen(func(w http.ResponseWriter, r *http.Request) {
		defer func() { ended <- r.URL.Path }()
		switch r.URL.Path {
		case "/socket":
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, buffered.Reader)
		case "/flood":
			for r.Context().Err() == nil {
				_, _ = w.Write(twentyMiB[:64<<10])
			}
		case "/quiet":
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	})
	lost, revoke := admin.newKey("m")
	id := lost.expect(201, "POST boxes", `{}`)["id"].(string)
	made := lost.expect(200, "POST boxes/"+id+"/service-url", `{"port":80,"expires_in_seconds":3}`)
	visit := func(path, headers string) (net.Conn, *http.Response) {
		conn := open(t, server, "GET /v1/services/"+id+"--80"+path, warren.ServiceTokenHeader+": "+made["token"].(string)+"\r\n"+headers)
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		testenv.Must(t, err)
		return conn, resp
	}
	socket, upgraded := visit("/socket", "Connection: Upgrade\r\nUpgrade: websocket\r\n") //nolint:bodyclose // Its connection is closed.
	_, flood := visit("/flood", "")                                                       //nolint:bodyclose // As above.
	_, quiet := visit("/quiet", "")                                                       //nolint:bodyclose // As above.
	testenv.Equal(t, "statuses", []int{upgraded.StatusCode, flood.StatusCode, quiet.StatusCode}, []int{101, 200, 200})

	testenv.Eventually(t, "the token has expired", func() bool {
		_, body := admin.follow(made["browser_url"].(string))
		return strings.Contains(body, "expired")
	})
	time.Sleep(2 * recheckEvery)
	_, err := io.WriteString(socket, "ping")
	testenv.Must(t, err)
	_, err = io.ReadFull(socket, make([]byte, len("ping")))
	testenv.Must(t, err)
	testenv.Equal(t, "connections that expiry ended", len(ended), 0)

	admin.expect(204, revoke, "")
	testenv.Eventually(t, "the server has lost them all, the one that nobody reads too", func() bool { return len(ended) == 3 })
	_, err = io.ReadAll(socket)
	testenv.Must(t, err)
	for _, stream := range []io.Reader{flood.Body, quiet.Body} {
		_, err = io.Copy(io.Discard, stream)
		testenv.Fails(t, err, io.ErrUnexpectedEOF)
	}
}
