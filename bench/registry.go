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
	// content is by digest, and a manifest by its tag too. sent counts the bytes of each.
	content map[string][]byte
	sent    map[string]int64
}

func startRegistry() (*registry, error) {
	r := &registry{content: map[string][]byte{}, sent: map[string]int64{}}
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
	content := &counting{ReadSeeker: bytes.NewReader(data)}
	http.ServeContent(w, req, "", time.Time{}, content)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sent[name] += content.read
}

type counting struct {
	io.ReadSeeker
	read int64
}

func (c *counting) Read(p []byte) (int, error) {
	n, err := c.ReadSeeker.Read(p)
	c.read += int64(n)
	return n, err
}

func (r *registry) add(mediaType string, data []byte) ocispec.Descriptor {
	d := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.content[d.Digest.String()] = data
	return d
}

// addLayer makes files of 100 bytes to 1 MiB, most of them small, which compress about as programs do.
func (r *registry) addLayer(seed uint64, size int) layer {
	random := rand.New(rand.NewPCG(seed, 0))
	words := make([]byte, 16<<10)
	for i := range words {
		words[i] = byte(random.Uint32())
	}
	return r.pack(func(archive *tar.Writer) { writeGenerated(archive, random, words, seed, size) })
}

func writeGenerated(archive *tar.Writer, random *rand.Rand, words []byte, seed uint64, size int) {
	// Writes to memory don't fail.
	for i := 0; size > 0; i++ {
		var body []byte
		want := int(100 * math.Pow(1e4, random.Float64()*random.Float64()))
		for len(body) < want {
			at := random.IntN(len(words)/16) * 16
			body = append(body, words[at:at+4+random.IntN(12)]...)
		}
		dir := fmt.Sprintf("layer-%d/%d/", seed, i/20)
		if i%20 == 0 {
			_ = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755})
		}
		_ = archive.WriteHeader(&tar.Header{Name: fmt.Sprint(dir, i), Mode: 0o644, Size: int64(len(body))})
		_, _ = archive.Write(body)
		size -= len(body)
	}
}

// addProgram makes a layer of one program.
func (r *registry) addProgram(name string, program []byte) layer {
	return r.pack(func(archive *tar.Writer) {
		_ = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(program))})
		_, _ = archive.Write(program)
	})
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

// downloads returns how many times over the layers have been sent.
func (r *registry) downloads(layers []layer) float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	var sent, size int64
	for _, l := range layers {
		sent += r.sent[l.Digest.String()]
		size += l.Size
	}
	// A pull of a cached layer reads one byte of it, to show that it may.
	return math.Round(100*float64(sent)/float64(size)) / 100
}
