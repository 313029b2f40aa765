package images

import (
	"archive/tar"
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAnArchivePastALimitIsRefusedBeforeItIsStored(t *testing.T) {
	s, err := Open(Config{Dir: t.TempDir()})
	testenv.Must(t, err)
	defer s.Close()
	for says, c := range map[string]struct {
		header tar.Header
		times  int
	}{
		"100000 members":   {tar.Header{Typeflag: tar.TypeDir, Name: "d"}, maxMembers + 1},
		"16 MiB of names":  {tar.Header{Typeflag: tar.TypeSymlink, Name: "l", Linkname: strings.Repeat("x", 512<<10)}, 33},
		"limit of 128 GiB": {tar.Header{Typeflag: tar.TypeReg, Name: "f", Size: maxPackedBytes + 1}, 1},
	} {
		var member bytes.Buffer
		testenv.Must(t, tar.NewWriter(&member).WriteHeader(&c.header))
		parts := make([]io.Reader, c.times)
		for i := range parts {
			parts[i] = bytes.NewReader(member.Bytes())
		}
		_, _, err := s.Import(t.Context(), Archive{Owner: "ann", Reader: io.MultiReader(parts...)}, nil)
		testenv.Fails(t, err, warren.ErrInvalid, says)
	}
}

func TestAPullPastALimitIsRefusedBeforeItBegins(t *testing.T) {
	_, err := CheckRef(strings.Repeat("a.", maxRefBytes) + "test/app")
	testenv.Fails(t, err, warren.ErrInvalid, "up to 1024 bytes")

	var p plan
	add := func(size int64) error {
		sum := digest.FromString("layer")
		p.blobs, p.config.RootFS.DiffIDs = append(p.blobs, ocispec.Descriptor{Digest: sum, Size: size}), append(p.config.RootFS.DiffIDs, sum)
		return p.check()
	}
	testenv.Must(t, add(maxPackedBytes))
	testenv.Fails(t, add(1), warren.ErrInvalid, "limit of 128 GiB")
}
