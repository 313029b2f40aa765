package control

import (
	"context"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
)

// Downloads admits the holders of download URLs.
type Downloads struct {
	catalog *catalog.Catalog
	node    downloadNode

	tokens *tokenSigner
}

// downloadNode is what [Downloads] needs of this node.
type downloadNode interface {
	Use(ctx context.Context, id string) (agent *client.Client, release func(), err error)
}

// Download is a file that a link leads to, in a sandbox that stays awake until Release.
type Download struct {
	Path, ContentType string
	Inline            bool
	Guest             *client.Client
	Run               warren.RunConfig
	Release           func()
}

// Check checks a download link's token, and returns the id of its sandbox. check fails once the token is revoked.
func (ds *Downloads) Check(token string) (id string, check func() error, err error) {
	granted, err := ds.tokens.verify(token, forDownload)
	return granted.Subject, func() error { return ds.tokens.checkLink(granted) }, err
}

// Open checks a download link's token, and wakes its sandbox.
func (ds *Downloads) Open(ctx context.Context, token string) (d Download, err error) {
	granted, err := ds.tokens.verify(token, forDownload)
	if err != nil {
		return d, err
	}
	sb, err := ds.catalog.Sandbox(granted.Subject)
	if err != nil {
		return d, err
	}
	d = Download{Path: granted.Path, ContentType: granted.ContentType, Inline: granted.Inline, Run: sb.RunConfig}
	d.Guest, d.Release, err = ds.node.Use(ctx, sb.ID)
	return d, err
}
