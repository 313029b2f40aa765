package replica

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/images/packs"
)

// The calls with which nodes share what their images are made of.
const (
	callAwaitLayer = "images/1/await-layer"
	callListing    = "images/1/listing"
	callIndex      = "images/1/index"
	callContents   = "images/1/contents"
)

// askedAtOnce bounds the nodes that one pull is asking about a layer.
const askedAtOnce = 32

func (s *Store) imageHandlers() map[string]http.Handler {
	store := s.cfg.Images
	return map[string]http.Handler{
		callAwaitLayer: peer.Handler(func(ctx context.Context, key string) (bool, error) {
			return store.AwaitLayer(ctx, key, peer.Caller(ctx) < s.self)
		}),
		callListing:  peer.Handler(func(_ context.Context, key string) ([]byte, error) { return store.Listing(key) }),
		callIndex:    peer.Handler(func(_ context.Context, id string) ([]byte, error) { return store.Packs.Index(id) }),
		callContents: peer.StreamHandler(s.sendContents),
	}
}

func (s *Store) sendContents(ctx context.Context, list []byte, w io.Writer) error {
	contents, err := packs.ParseContents(list)
	if err != nil {
		return err
	}
	compressor, err := zstd.NewWriter(s.transport.CountSent(w), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	if err := s.cfg.Images.Packs.Send(ctx, compressor, contents); err != nil {
		return err
	}
	return compressor.Close()
}

// WithLayer returns the other nodes that have a layer, once those that were getting it are done.
func (s *Store) WithLayer(ctx context.Context, key string) (holders []images.Peer) {
	var (
		mu    sync.Mutex
		calls errgroup.Group
	)
	calls.SetLimit(askedAtOnce)
	for _, member := range s.catalog.Members() {
		if member.Name == s.self || !member.Present() || !s.cfg.Cluster.Answers(member.Name) {
			continue
		}
		calls.Go(func() error {
			ctx, cancel := s.whileAnswers(ctx, member.Name)
			defer cancel()
			if has, _ := peer.Call[bool](ctx, s.cfg.Cluster.Calls, member.Name, callAwaitLayer, key); has {
				mu.Lock()
				defer mu.Unlock()
				holders = append(holders, remoteStore{s, member.Name})
			}
			return nil
		})
	}
	_ = calls.Wait()
	return holders
}

// whileAnswers returns a context that ends once gossip has lost a node. The calls here can take as long as a download.
func (s *Store) whileAnswers(ctx context.Context, node string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for ctx.Err() == nil && s.cfg.Cluster.Answers(node) {
			sleep(ctx, time.Second)
		}
	}()
	return ctx, cancel
}

// remoteStore is another node's store of images.
type remoteStore struct {
	store *Store
	node  string
}

func (r remoteStore) Listing(ctx context.Context, key string) ([]byte, error) {
	return r.bytesOf(ctx, callListing, key)
}

func (r remoteStore) Index(ctx context.Context, pack string) ([]byte, error) {
	return r.bytesOf(ctx, callIndex, pack)
}

func (r remoteStore) bytesOf(ctx context.Context, call, name string) ([]byte, error) {
	ctx, cancel := r.store.whileAnswers(ctx, r.node)
	defer cancel()
	return peer.Call[[]byte](ctx, r.store.cfg.Cluster.Calls, r.node, call, name)
}

func (r remoteStore) Contents(ctx context.Context, contents []packs.Content) (io.ReadCloser, error) {
	ctx, cancel := r.store.whileAnswers(ctx, r.node)
	body, err := peer.Post(ctx, r.store.cfg.Cluster.Calls, r.node, callContents, packs.AppendContents(nil, contents))
	if err != nil {
		cancel()
		return nil, err
	}
	reply := &contentsReply{body: body, cancel: cancel}
	if reply.Decoder, err = zstd.NewReader(r.store.transport.CountReceived(body), zstd.WithDecoderConcurrency(1)); err != nil {
		cancel()
		return nil, err
	}
	return reply, nil
}

type contentsReply struct {
	*zstd.Decoder
	body   io.Closer
	cancel context.CancelFunc
}

func (r *contentsReply) Close() error {
	defer r.cancel()
	r.Decoder.Close()
	return r.body.Close()
}
