package replica

import (
	"context"
	"io"
	"net/http"
	"slices"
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

const (
	// askedAtOnce bounds the nodes that one pull is asking about a layer.
	askedAtOnce = 32
	// layerWait is how long a pull waits for another node's download of a layer, before it makes its own.
	layerWait = 15 * time.Minute
	// silenceLimit is how long a node may send nothing of an answer. It may have to read and hash a large file first.
	silenceLimit = 3 * time.Minute
)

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

// WithLayer returns the first node to say that it has a layer. One that is getting it answers once it is done.
func (s *Store) WithLayer(ctx context.Context, key string, tried []images.Peer) (holder images.Peer) {
	ctx, cancel := context.WithTimeout(ctx, layerWait)
	defer cancel()
	var (
		first sync.Once
		calls errgroup.Group
	)
	calls.SetLimit(askedAtOnce)
	for _, member := range s.catalog.Members() {
		wasTried := slices.Contains(tried, images.Peer(remoteStore{s, member.Name}))
		if wasTried || member.Name == s.self || !member.Present() || !s.cfg.Cluster.Answers(member.Name) {
			continue
		}
		calls.Go(func() error {
			answering, stop := s.whileAnswers(ctx, member.Name)
			defer stop()
			if has, _ := peer.Call[bool](answering, s.cfg.Cluster.Calls, member.Name, callAwaitLayer, key); has {
				first.Do(func() { holder = remoteStore{s, member.Name} })
				cancel()
			}
			return nil
		})
	}
	_ = calls.Wait()
	return holder
}

// whileAnswers returns a context that ends once gossip has lost a node.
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
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	return peer.Call[[]byte](ctx, r.store.cfg.Cluster.Calls, r.node, call, name)
}

func (r remoteStore) Contents(ctx context.Context, contents []packs.Content) (io.ReadCloser, error) {
	ctx, cancel := r.store.whileAnswers(ctx, r.node)
	reply := &contentsReply{cancel: cancel, silence: time.AfterFunc(silenceLimit, cancel)}
	body, err := peer.Post(ctx, r.store.cfg.Cluster.Calls, r.node, callContents, packs.AppendContents(nil, contents))
	if err == nil {
		reply.body = body
		reply.plain, err = zstd.NewReader(r.store.transport.CountReceived(body), zstd.WithDecoderConcurrency(1))
	}
	if err != nil {
		reply.silence.Stop()
		cancel()
		return nil, err
	}
	return reply, nil
}

// contentsReply ends if its node falls silent.
type contentsReply struct {
	plain   *zstd.Decoder
	body    io.Closer
	cancel  context.CancelFunc
	silence *time.Timer
}

func (r *contentsReply) Read(p []byte) (int, error) {
	r.silence.Reset(silenceLimit)
	return r.plain.Read(p)
}

func (r *contentsReply) Close() error {
	defer r.cancel()
	r.silence.Stop()
	r.plain.Close()
	return r.body.Close()
}
