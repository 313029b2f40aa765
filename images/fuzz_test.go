package images

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

// filesOf describes the members of a tar that an import reads, as far as it is whole.
func filesOf(r io.Reader) (files []string, _ error) {
	for in := tar.NewReader(r); ; {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return files, err
		} else if h.Typeflag != tar.TypeReg && h.Typeflag != tar.TypeSymlink {
			continue
		}
		data, err := io.ReadAll(io.LimitReader(in, 1<<20))
		if err != nil || len(data) == 1<<20 {
			return files, errors.Join(err, io.ErrShortBuffer)
		}
		files = append(files, fmt.Sprintf("%c %q %q %q", h.Typeflag, h.Name, h.Linkname, data))
	}
}

func FuzzArchiveMembers(f *testing.F) {
	f.Add(testimage.Tar(f, testimage.File("d/", ""), testimage.File("d/"+strings.Repeat("é", 80), "text"), testimage.Symlink("l", "d"), testimage.File("empty", "")))
	f.Add(testimage.Tar(f, testimage.File("a", strings.Repeat("x", 512)))[:700])
	f.Fuzz(func(t *testing.T, archive []byte) {
		want, wantErr := filesOf(bytes.NewReader(archive))
		got, err := filesOf(newMembers(bytes.NewReader(archive)))
		if err == nil {
			testenv.Must(t, wantErr)
			testenv.Equal(t, "the members", got, want)
		}
	})
}

// FuzzManifest puts a configuration's digest and size in place of CONFIG, and a manifest's in place of MANIFEST.
func FuzzManifest(f *testing.F) {
	layer := digest.FromString("layer").String()
	f.Add(`{"manifests":[{"mediaType":"`+ocispec.MediaTypeImageManifest+`",MANIFEST}]}`,
		`{"config":{"mediaType":"`+ocispec.MediaTypeImageConfig+`",CONFIG},"layers":[{"digest":"`+layer+`","size":5}]}`,
		`{"os":"linux","architecture":"`+platform.Architecture+`","config":{"Env":["A=1","B"],"WorkingDir":"../w"},"rootfs":{"diff_ids":["`+layer+`"]}}`)
	f.Fuzz(func(t *testing.T, index, manifest, config string) {
		blobs := map[digest.Digest]string{}
		add := func(text string) string {
			blobs[digest.FromString(text)] = text
			return fmt.Sprintf(`"digest":%q,"size":%d`, digest.FromString(text), len(text))
		}
		index = strings.ReplaceAll(index, "MANIFEST", add(strings.ReplaceAll(manifest, "CONFIG", add(config))))
		add(index)
		reads := 0
		p, err := readPlan(t.Context(), func(_ context.Context, desc ocispec.Descriptor) (io.ReadCloser, error) {
			if reads++; reads > maxDocuments || desc.Digest.Validate() != nil {
				t.Fatalf("read %d is of %q", reads, desc.Digest)
			}
			return io.NopCloser(strings.NewReader(blobs[desc.Digest])), nil
		}, ocispec.Descriptor{MediaType: ocispec.MediaTypeImageIndex, Digest: digest.FromString(index), Size: int64(len(index))})
		if err != nil {
			testenv.Fails(t, err, warren.ErrInvalid)
			return
		}
		// A layer's digest becomes a file's name.
		for i, blob := range p.blobs {
			testenv.Must(t, errors.Join(blob.Digest.Validate(), p.config.RootFS.DiffIDs[i].Validate()))
		}
		if dir := p.record.Run.WorkDir; dir != "" && !path.IsAbs(dir) {
			t.Errorf("got the record %+v", p.record)
		}
	})
}
