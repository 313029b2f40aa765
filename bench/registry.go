package bench

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// layer is an image layer of generated files.
type layer struct {
	ocispec.Descriptor
	unpacked digest.Digest
}

// registry serves images from memory, on loopback.
type registry struct {
	*backend
	mu sync.Mutex
	// content is by digest, and a manifest by its tag too.
	content map[string][]byte
}

func startRegistry() (*registry, error) {
	r := &registry{content: map[string][]byte{}}
	var err error
	r.backend, err = serve(r, false)
	return r, err
}

func (r *registry) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	name := path.Base(req.URL.Path)
	r.mu.Lock()
	data, known := r.content[name]
	r.mu.Unlock()
	w.Header().Set("Content-Type", "application/octet-stream")
	if !known {
		http.NotFound(w, req)
		return
	}
	if strings.Contains(req.URL.Path, "/manifests/") {
		w.Header().Set("Content-Type", ocispec.MediaTypeImageManifest)
		w.Header().Set("Docker-Content-Digest", digest.FromBytes(data).String())
	}
	http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(data))
}

func (r *registry) add(mediaType string, data []byte) ocispec.Descriptor {
	d := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.content[d.Digest.String()] = data
	return d
}

// generated is a file of a layer.
type generated struct {
	name string
	body []byte
}

// generate makes files of 100 bytes to 1 MiB, most of them small, which compress about as programs do.
func generate(seed uint64, size int) (files []generated) {
	random := rand.New(rand.NewPCG(seed, 0))
	words := make([]byte, 16<<10)
	for i := range words {
		words[i] = byte(random.Uint32())
	}
	for i := 0; size > 0; i++ {
		var body []byte
		want := int(100 * math.Pow(1e4, random.Float64()*random.Float64()))
		for len(body) < want {
			at := random.IntN(len(words)/16) * 16
			body = append(body, words[at:at+4+random.IntN(12)]...)
		}
		files = append(files, generated{fmt.Sprintf("layer-%d/%d/%d", seed, i/20, i), body})
		size -= len(body)
	}
	return files
}

// under moves files into a directory.
func under(dir string, files []generated) []generated {
	for i := range files {
		files[i].name = dir + files[i].name
	}
	return files
}

func (r *registry) addLayer(seed uint64, size int) layer { return r.addFiles(generate(seed, size)) }

func (r *registry) addFiles(files []generated) layer {
	// Writes to memory don't fail.
	return r.pack(func(archive *tar.Writer) {
		for i, f := range files {
			if dir := path.Dir(f.name); i == 0 || dir != path.Dir(files[i-1].name) {
				_ = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755})
			}
			_ = archive.WriteHeader(&tar.Header{Name: f.name, Mode: 0o644, Size: int64(len(f.body))})
			_, _ = archive.Write(f.body)
		}
	})
}

// registryWithShell returns a registry that has a layer of /busybox, and /bin/sh.
func registryWithShell() (*registry, layer, error) {
	busyBox, err := exec.LookPath("busybox")
	if err != nil {
		return nil, layer{}, skipped("it needs the busybox of Debian's busybox-static on PATH")
	}
	program, err := os.ReadFile(busyBox)
	if err != nil {
		return nil, layer{}, err
	}
	r, err := startRegistry()
	if err != nil {
		return nil, layer{}, err
	}
	return r, r.pack(func(archive *tar.Writer) {
		_ = archive.WriteHeader(&tar.Header{Name: "busybox", Mode: 0o755, Size: int64(len(program))})
		_, _ = archive.Write(program)
		_ = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/sh", Linkname: "/busybox"})
	}), nil
}

// pack adds the layer that write fills.
func (r *registry) pack(write func(*tar.Writer)) layer {
	var packed bytes.Buffer
	unpacked := digest.SHA256.Digester()
	compressed := gzip.NewWriter(&packed)
	archive := tar.NewWriter(io.MultiWriter(compressed, unpacked.Hash()))
	write(archive)
	_ = archive.Close()
	_ = compressed.Close()
	return layer{r.add(ocispec.MediaTypeImageLayerGzip, packed.Bytes()), unpacked.Digest()}
}

// addImage returns its reference.
func (r *registry) addImage(tag string, layers ...layer) string {
	config := ocispec.Image{Platform: ocispec.Platform{Architecture: "amd64", OS: "linux"}, RootFS: ocispec.RootFS{Type: "layers"}}
	manifest := ocispec.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest}
	for _, l := range layers {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, l.unpacked)
		manifest.Layers = append(manifest.Layers, l.Descriptor)
	}
	data, _ := json.Marshal(config)
	manifest.Config = r.add(ocispec.MediaTypeImageConfig, data)
	data, _ = json.Marshal(manifest)
	r.add(ocispec.MediaTypeImageManifest, data)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.content[tag] = data
	return fmt.Sprintf("%s/bench:%s", r.address, tag)
}
