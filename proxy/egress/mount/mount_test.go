package mount

import (
	"bufio"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

func s3Mount() warren.Mount {
	return warren.Mount{ID: "m", Type: warren.MountS3, S3: &warren.S3Mount{Bucket: "work", Prefix: "/logs", EndpointURL: "https://s3.test", PathStyle: true}}
}

func check(mounts ...warren.Mount) error {
	return Check(&warren.MountConfig{Mounts: mounts}, func(policy.Target) bool { return true })
}

// admit takes a request's first line, less its protocol, and any headers.
func admit(t *testing.T, readOnly bool, text string) (*http.Request, error) {
	m := s3Mount()
	m.ReadOnly = readOnly
	testenv.Must(t, check(m))
	line, headers, _ := strings.Cut(text, "\n")
	r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(line + " HTTP/1.1\n" + headers + "\n\n")))
	if err != nil {
		return nil, err
	}
	return BucketOf(m).Admit(r)
}

var (
	reads  = []string{"GET /work/logs/a", "HEAD /work/logs/a%20b/c", "GET /work?marker=logs/a&prefix=logs%2F&delimiter=%2F"}
	writes = []string{
		"PUT /work/logs/a?x-id=PutObject", "DELETE /work/logs/a", "POST /work/logs/a?uploads", "PUT /work/logs/a?partNumber=1&uploadId=u",
		"PUT /work/logs/b\nX-Amz-Copy-Source: work/logs/a",
	}
	outside = []string{
		"GET /other/logs/a", "GET /work-2/logs/a", "GET /work/logs-private/a", "GET /work/logs/../a", "GET /work/logs/%2e%2e/a",
		"GET /work/logs/%252E%252e/a", `GET /work/logs/..\a`, "GET /work/logs/..;/a", "GET /work/logs//a", "GET /", "GET /work",
		"GET /work?prefix=logs", "GET /work?prefix=logs/&prefix=", "GET /work?prefix=logs/&versions", "GET /work?prefix=logs/&marker=../a",
		"GET /work?list-type=2&prefix=logs/&continuation-token=secret/", "GET /work?prefix=logs/x&marker=logs/y",
		"DELETE /work", "POST /work?delete", "PUT /work/logs/a?acl", "GET /work/logs/a?versionId=1", "DELETE /work/logs/a?uploadId=../x",
		"PUT /work/logs/b\nX-Amz-Copy-Source: work/secret", "PUT /work/logs/b\nX-Amz-Copy-Source: work/logs/%2e%2e/secret",
	}
)

func TestARequestIsHeldToItsMountsBucketPrefixAndMode(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		for _, text := range slices.Concat(reads, writes, outside) {
			_, err := admit(t, readOnly, text)
			if slices.Contains(reads, text) || slices.Contains(writes, text) && !readOnly {
				testenv.Must(t, err)
			} else {
				t.Run(text, func(t *testing.T) { testenv.Fails(t, err, nil, "outside the mount") })
			}
		}
	}
}

func TestHeadersThatWouldShareOrUnpackAnObjectAreDropped(t *testing.T) {
	out, err := admit(t, false, "PUT /work/logs/a\nHost: other.test\nX-Amz-Acl: public-read\nX-Amz-Meta-Snowball-Auto-Extract: true\nX-Amz-Meta-Mtime: 1")
	testenv.Must(t, err)
	got := []string{out.Host, out.Header.Get("X-Amz-Acl"), out.Header.Get("X-Amz-Meta-Snowball-Auto-Extract"), out.Header.Get("X-Amz-Meta-Mtime")}
	testenv.Equal(t, "its host and headers", got, []string{"s3.test", "", "", "1"})
}

func FuzzWhatIsAdmittedStaysUnderThePrefix(f *testing.F) {
	for _, text := range slices.Concat(reads, writes, outside) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		out, err := admit(t, false, text)
		if err != nil {
			return
		}
		sent, err := url.ParseRequestURI(out.URL.RequestURI())
		testenv.Must(t, err)
		reached := []string{sent.Path}
		if sent.Path == "/work/" {
			reached[0] += sent.Query().Get("prefix")
		}
		if source, _ := url.PathUnescape(out.Header.Get(copySource)); source != "" {
			reached = append(reached, "/"+source)
		}
		for _, name := range reached {
			if !strings.HasPrefix(path.Clean(name)+"/", "/work/logs/") {
				t.Errorf("it reaches %q", name)
			}
		}
	})
}

func TestABadMountIsRefusedWithItsField(t *testing.T) {
	git := func(remote, branch string) func(*warren.Mount) {
		return func(m *warren.Mount) {
			m.Type, m.S3, m.Git = warren.MountGit, nil, &warren.GitMount{RemoteURL: remote, Ref: warren.GitRef{Type: "branch", Name: branch}}
		}
	}
	for field, spoil := range map[string]func(*warren.Mount){
		"id":              func(m *warren.Mount) { m.ID = "a b" },
		"type":            func(m *warren.Mount) { m.Type = "azure_blob" },
		"gcs":             func(m *warren.Mount) { m.GCS = &warren.GCSMount{} },
		"s3.bucket":       func(m *warren.Mount) { m.S3.Bucket = "s3://work/logs" },
		"s3.prefix":       func(m *warren.Mount) { m.S3.Prefix = "a/../b" },
		"s3.endpoint_url": func(m *warren.Mount) { m.S3.EndpointURL = "https://192.0.2.1" },
		"git.remote_url":  git("https://user:password@git.test/repo", "main"),
		"git.ref.name":    git("https://git.test/repo", "a:refs/heads/b"),
	} {
		m := s3Mount()
		spoil(&m)
		testenv.Fails(t, check(m), warren.ErrInvalid, "mount_config.mounts.0."+field+":")
	}
	testenv.Fails(t, check(s3Mount(), s3Mount()), warren.ErrInvalid, "mounts.1.id")
}

func TestABucketsNameGoesInTheHostOnlyWhereItCan(t *testing.T) {
	for want, s := range map[string]warren.S3Mount{
		"work.s3.amazonaws.com":           {Bucket: "work"},
		"work.s3.eu-west-1.amazonaws.com": {Bucket: "work", Region: "eu-west-1"},
		"s3.amazonaws.com/my.work":        {Bucket: "my.work"},
		"s3.test:9000/base/work":          {Bucket: "work", EndpointURL: "http://s3.test:9000/base/", PathStyle: true},
	} {
		m := warren.Mount{ID: "m", Type: warren.MountS3, S3: &s}
		testenv.Must(t, check(m))
		testenv.Equal(t, "where it is", BucketOf(m).host+BucketOf(m).base, want)
	}
}
