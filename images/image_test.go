package images_test

import (
	"os"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestFormatVersion1OpensAndANewerOneIsRefused(t *testing.T) {
	dir, id := t.TempDir(), strings.Repeat("a", 64)
	testenv.Must(t, os.WriteFile(dir+"/root.ext4", []byte("disk"), 0o444))
	testenv.Must(t, os.WriteFile(dir+"/image.json", []byte(`{"version":1,"id":"`+id+`","digest":"d","bytes":4,"run":{"user":"u"},"config":{"cmd":["c"]}}`), 0o644))
	image, err := images.ReadDir(dir)
	testenv.Must(t, err)
	testenv.Equal(t, "the image", image, images.Image{
		ID: id, Digest: "d", RootDisk: dir + "/root.ext4", Bytes: 4, Run: warren.RunConfig{User: "u"}, Config: warren.ImageConfig{Cmd: []string{"c"}},
	})
	testenv.Must(t, os.WriteFile(dir+"/image.json", []byte(`{"version":3}`), 0o644))
	_, err = images.ReadDir(dir)
	testenv.Fails(t, err, warren.ErrUnsupported, "format version 3")
}
