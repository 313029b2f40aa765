// Package dockerfile builds an image from a Dockerfile. BuildKit runs in a machine of its own, and the node only
// relays its log and takes the archive that it writes. That machine's disk is kept as its user's cache.
//
// It is implementation, and no part of Warren's Go API.
package dockerfile

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/node/stepcache"
)

// What a build's context may hold.
const (
	maxContextFiles = 1_000_000
	maxContextBytes = 16 << 30
)

// Plan is a Dockerfile with its context at hand. Close it when the build is over.
type Plan struct {
	spec warren.Dockerfile
	// context is a tar, in a file with no name. digest covers all of it but its times.
	context *os.File
	digest  string
}

// Plan reads the tar of a build's context.
func (b *Builder) Plan(spec warren.Dockerfile, context io.Reader) (*Plan, error) {
	scratch, err := b.Captures.Scratch()
	if err != nil {
		return nil, err
	}
	p := &Plan{spec: spec, context: scratch}
	p.digest, err = copyContext(b.Ledger.Writer(scratch), context)
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Close frees the context.
func (p *Plan) Close() { _ = p.context.Close() }

// Key covers all that its user has put into the image. As in BuildKit's own cache, the values of secrets don't count.
func (p *Plan) Key(j Job) string {
	ignore := "the context's"
	if p.spec.Ignore != nil {
		ignore = "#" + *p.spec.Ignore
	}
	var args []string
	for _, name := range slices.Sorted(maps.Keys(p.spec.Args)) {
		args = append(args, name+"="+p.spec.Args[name])
	}
	secrets := slices.Sorted(maps.Keys(p.spec.Secrets))
	return stepcache.Key(j.Sandbox.CreatedBy, j.Sensitive, p.digest, p.spec.Content, ignore, args, p.spec.Target, secrets)
}

// copyContext writes a tar again as root's files, and returns its digest. No name in it reaches the host's filesystem.
func copyContext(w io.Writer, r io.Reader) (digest string, err error) {
	in, out, sum := tar.NewReader(r), tar.NewWriter(w), sha256.New()
	// BuildKit takes a file for the last build's if it has the same name, size and time. So each build has its own fraction of a second.
	fraction := rand.N(time.Second)
	var size int64
	for files := 1; ; files++ {
		sent, err := in.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Sprintf("%x", sum.Sum(nil)), out.Close()
		}
		if errors.Is(err, warren.ErrOverQuota) {
			return "", err
		}
		if err != nil {
			return "", warren.Invalidf("", "the build's context is not a whole tar archive: %w", err)
		}
		if files > maxContextFiles || sent.Size > maxContextBytes-size {
			return "", warren.Errorf(warren.ErrTooLarge, "a build's context may have %d files, and %s in all; leave more out with .dockerignore",
				maxContextFiles, bytesize.Size(maxContextBytes))
		}
		size += sent.Size
		if sent.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		h, err := plainHeader(sent)
		if err != nil {
			return "", err
		}
		h.ModTime = sent.ModTime.Truncate(time.Second).Add(fraction)
		fmt.Fprintf(sum, "%c %q %q %o %d\n", h.Typeflag, h.Name, h.Linkname, h.Mode, h.Size)
		if err := out.WriteHeader(h); err != nil {
			return "", err
		}
		_, err = io.Copy(io.MultiWriter(out, sum), in)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return "", warren.Invalidf("", "the build's context is cut short, in %.200q", h.Name)
		}
		if err != nil {
			return "", err
		}
	}
}

// plainHeader keeps what a build can see of a file.
func plainHeader(sent *tar.Header) (*tar.Header, error) {
	h := &tar.Header{Typeflag: sent.Typeflag, Name: path.Clean(sent.Name), Mode: sent.Mode & 0o7777, Format: tar.FormatPAX}
	if !staysInside(h.Name) {
		return nil, warren.Invalidf("", "the build's context may have only relative paths that stay inside it, and %.200q doesn't", sent.Name)
	}
	// A sparse file takes more room than it does in its archive, which is all that a quota has counted.
	for key := range sent.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return nil, warren.Invalidf("", "%.200q is stored as a sparse file; make the archive without --sparse", sent.Name)
		}
	}
	switch sent.Typeflag {
	case tar.TypeReg:
		h.Size = sent.Size
	case tar.TypeSymlink, tar.TypeLink:
		h.Linkname = sent.Linkname
	case tar.TypeDir:
	default:
		return nil, warren.Invalidf("", "the build's context may have only files, directories and links, and %.200q is none", sent.Name)
	}
	return h, nil
}

// staysInside is [fs.ValidPath] for a clean path that needn't be UTF-8.
func staysInside(name string) bool { return fs.ValidPath(strings.ToValidUTF8(name, "_")) }
