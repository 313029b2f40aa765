package bench

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// sampleFor is how long one sample of a rate takes.
	sampleFor = 2 * time.Second
	perSecond = "requests a second"
	// The connections that a sample has at once.
	clients = 16
	streams = 4
)

// rate runs work on several connections, and returns what they did in a second.
func rate(ctx context.Context, address string, connections int, work func(conn net.Conn, until time.Time) (int64, error)) (float64, error) {
	var (
		all   errgroup.Group
		total atomic.Int64
	)
	began := time.Now()
	for range connections {
		all.Go(func() error {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			if err != nil {
				return err
			}
			defer conn.Close()
			_ = conn.SetDeadline(began.Add(sampleFor + time.Minute))
			done, err := work(conn, began.Add(sampleFor))
			total.Add(done)
			return err
		})
	}
	err := all.Wait()
	defer settle()
	return float64(total.Load()) / time.Since(began).Seconds(), err
}

// requests is one GET, over and over.
type requests struct {
	url    string
	header http.Header
}

// at returns what takes a sample of requests a second, through the proxy at an address.
func (q requests) at(ctx context.Context, address string) func() (float64, error) {
	return func() (float64, error) {
		r, err := http.NewRequest(http.MethodGet, q.url, nil)
		if err != nil {
			return 0, err
		}
		maps.Copy(r.Header, q.header)
		var text bytes.Buffer
		if err := r.Write(&text); err != nil {
			return 0, err
		}
		return rate(ctx, address, clients, func(conn net.Conn, until time.Time) (count int64, err error) {
			if r.URL.Scheme == "https" {
				// Each proxy has a CA of its own.
				conn = tls.Client(conn, &tls.Config{ServerName: backendName, InsecureSkipVerify: true})
			}
			in := bufio.NewReader(conn)
			for time.Now().Before(until) {
				if _, err := conn.Write(text.Bytes()); err != nil {
					return count, err
				}
				if err := readPage(in); err != nil {
					return count, err
				}
				count++
			}
			return count, nil
		})
	}
}

func readPage(in *bufio.Reader) error {
	resp, err := http.ReadResponse(in, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && (resp.StatusCode != http.StatusOK || !bytes.Equal(body, page)) {
		err = fmt.Errorf("the answer is %s: %.200s", resp.Status, body)
	}
	return err
}

// streaming returns what takes a sample of MiB a second, through the proxy at an address.
func streaming(ctx context.Context, address, way string) func() (float64, error) {
	return func() (float64, error) {
		bytes, err := rate(ctx, address, streams, func(conn net.Conn, until time.Time) (int64, error) {
			if _, err := fmt.Fprintln(conn, way); err != nil {
				return 0, err
			}
			if way == download {
				_ = conn.SetReadDeadline(until)
				received := drain(conn)
				if time.Now().Before(until) {
					return 0, errors.New("a download ended early")
				}
				return received, nil
			}
			sent, err := flood(conn, until)
			if err != nil {
				return 0, err
			}
			if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
				return 0, err
			}
			var received int64
			if _, err := fmt.Fscanln(conn, &received); err != nil {
				return 0, err
			}
			if received != sent {
				return 0, fmt.Errorf("%d bytes were sent, and %d came", sent, received)
			}
			return received, nil
		})
		return bytes / (1 << 20), err
	}
}
