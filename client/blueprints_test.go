package client_test

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

var project = fstest.MapFS{
	".gitignore": {Data: []byte(".env\n")}, ".dockerignore": {Data: []byte("app/keys\n")},
	"app/.env": {}, "app/keys/id": {}, "app/main.py": {},
}

// upload is what left the client.
type upload struct {
	sources, members []string
	log              strings.Builder
}

func (u *upload) read(r *http.Request) error {
	var spec warren.BlueprintSpec
	if err := json.Unmarshal([]byte(r.FormValue("blueprint")), &spec); err != nil {
		return err
	}
	for _, f := range spec.Files {
		u.sources = append(u.sources, f.Source)
	}
	files, _, err := r.FormFile("files")
	if err != nil {
		return err
	}
	for archive := tar.NewReader(files); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		u.members = append(u.members, header.Name)
	}
}

func apply(t *testing.T, sources ...string) (*upload, error) {
	u := &upload{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := u.read(r); err != nil {
			t.Error(err)
		}
		_, _ = io.WriteString(w, `{"blueprint": {"snapshot_id": "built"}}`)
	}))
	defer server.Close()
	c, err := client.New(client.Config{Endpoint: server.URL, APIKey: "key"})
	testenv.Must(t, err)
	spec := warren.BlueprintSpec{Name: "app"}
	for _, source := range sources {
		spec.Files = append(spec.Files, warren.BlueprintFile{Path: "/srv", Source: source})
	}
	_, err = c.ApplyBlueprint(t.Context(), spec, client.ApplyOptions{Files: project, Log: &u.log})
	testenv.Equal(t, "the caller's spec", spec.Files[0].Source, sources[0])
	return u, err
}

func TestIgnoredFilesAreNotUploaded(t *testing.T) {
	u, err := apply(t, "app")
	testenv.Must(t, err)
	testenv.Equal(t, "what was sent", u.members, []string{"app/main.py"})
	testenv.Equal(t, "the log", u.log.String(), "source app leaves out app/.env (.gitignore:1), app/keys (.dockerignore)\n")
}

func TestAnIgnoredFileThatIsNamedGoesOnlyWhereItIsNamed(t *testing.T) {
	u, err := apply(t, "app", "app/.env")
	testenv.Must(t, err)
	testenv.Equal(t, "what was sent", [][]string{u.sources, u.members}, [][]string{{"0/app", "1/app/.env"}, {"0/app/main.py", "1/app/.env"}})
}

func TestASourceWithOnlyIgnoredFilesIsRefused(t *testing.T) {
	_, err := apply(t, "app/keys")
	testenv.Fails(t, err, warren.ErrInvalid, "only files that are ignored", "app/keys/id (.dockerignore)")
}
