package mount

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	copySource = "X-Amz-Copy-Source"
	metadata   = "X-Amz-Meta-"
)

var (
	// listParameters are those of the first version of a list. The second has an opaque token, which some servers take for any path.
	listParameters = []string{"prefix", "delimiter", "max-keys", "marker", "encoding-type"}
	// objectRequests has all that may be asked of an object: each method, with the sorted names of its parameters.
	objectRequests = []string{"GET", "HEAD", "PUT", "DELETE", "POST uploads", "PUT partNumber uploadId", "POST uploadId", "DELETE uploadId"}
	// passedHeaders leaves out those that would share, lock or redirect an object.
	passedHeaders = []string{
		"Range", "If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since", "Accept-Encoding", "User-Agent",
		"Content-Type", "Content-Md5", "Cache-Control", "Content-Disposition", "Content-Language",
		"X-Amz-Copy-Source-Range", "X-Amz-Metadata-Directive",
	}
	// serverMetadata begins the names that are orders to some servers. One has MinIO unpack an archive anywhere in the bucket.
	serverMetadata = []string{metadata + "Snowball-", metadata + "Minio-"}
)

// Admit turns a guest's request into the one that the server is to get, ready for the bucket's rule. It
// is made afresh from the parts that were checked, so the server can't read it in another way. The error is a [*policy.Refusal].
func (b *Bucket) Admit(in *http.Request) (*http.Request, error) {
	key, isInBucket := strings.CutPrefix(in.URL.Path+"/", "/"+b.name+"/")
	if !isInBucket {
		return nil, b.refuse("it has only bucket %s", b.name)
	}
	key = strings.TrimSuffix(key, "/")
	query, err := b.parseQuery(in.URL.RawQuery)
	if err != nil {
		return nil, err
	}
	if key == "" {
		err = b.checkList(in.Method, query)
	} else {
		err = b.checkObject(in.Method, key, query)
	}
	if err != nil {
		return nil, err
	}
	out := new(*in)
	out.Host = b.host
	out.URL = &url.URL{Path: b.base + "/" + key, RawQuery: strings.ReplaceAll(query.Encode(), "+", "%20")}
	out.URL.RawPath = httpbinding.EscapePath(out.URL.Path, false)
	out.Trailer = nil
	if out.Header, err = b.headersOf(in); err != nil {
		return nil, err
	}
	if b.mount.S3 != nil {
		credential.AskForSignature(out.Header, b.mount.S3.Region, "s3")
	}
	return out, nil
}

func (b *Bucket) refuse(format string, args ...any) error {
	return policy.Refuse(b.ruleName(), "that is outside the mount: "+format, args...)
}

func (b *Bucket) parseQuery(raw string) (url.Values, error) {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return nil, b.refuse("its query is malformed")
	}
	// AWS's libraries add this, and servers ignore it.
	query.Del("x-id")
	for name, values := range query {
		if len(values) > 1 {
			return nil, b.refuse("it repeats the parameter %.40q", name)
		}
	}
	return query, nil
}

func (b *Bucket) checkList(method string, query url.Values) error {
	if method != http.MethodGet {
		return b.refuse("the bucket itself can only be listed")
	}
	for name := range query {
		if !slices.Contains(listParameters, name) {
			return b.refuse("a list takes no parameter %.40q", name)
		}
	}
	prefix, marker := query.Get("prefix"), query.Get("marker")
	if !b.has(prefix) {
		return b.refuse("it has only what is under %q", b.prefix)
	}
	// Some servers walk the directories that a marker names.
	isDirectory := prefix == "" || strings.HasSuffix(prefix, "/")
	if marker != "" && (!isDirectory || !strings.HasPrefix(marker, prefix) || !isSafeKey(marker)) {
		return b.refuse("its marker is not in the directory that it lists")
	}
	return nil
}

func (b *Bucket) checkObject(method, key string, query url.Values) error {
	request := strings.Join(append([]string{method}, slices.Sorted(maps.Keys(query))...), " ")
	switch {
	case !b.has(key):
		return b.refuse("it has only what is under %q", b.prefix)
	case !slices.Contains(objectRequests, request):
		return b.refuse("it only reads, writes, copies and deletes objects")
	case b.mount.ReadOnly && method != http.MethodGet && method != http.MethodHead:
		return b.refuse("it is read-only")
	case query.Has("uploadId") && !isSafeKey(query.Get("uploadId")):
		return b.refuse("its uploadId is malformed")
	}
	return nil
}

// has reports whether a key is the mount's.
func (b *Bucket) has(key string) bool { return strings.HasPrefix(key, b.prefix) && isSafeKey(key) }

// isSafeKey reports whether no server would take a key for one in another directory,
// even if that cleans paths, takes a backslash for a slash, or decodes twice.
func isSafeKey(key string) bool {
	if !utf8.ValidString(key) || strings.ContainsRune(key, 0) || strings.Contains("/"+key, "//") {
		return false
	}
	decoded := strings.NewReplacer("%2e", ".", "%2f", "/", "%5c", "/", `\`, "/").Replace(strings.ToLower(key))
	return !slices.ContainsFunc(strings.Split(decoded, "/"), func(segment string) bool {
		segment, _, _ = strings.Cut(segment, ";")
		return segment == "." || segment == ".."
	})
}

func (b *Bucket) headersOf(in *http.Request) (http.Header, error) {
	out := http.Header{}
	for name, values := range in.Header {
		hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		if slices.Contains(passedHeaders, name) || hasPrefix(metadata) && !slices.ContainsFunc(serverMetadata, hasPrefix) {
			out.Set(b.headerName(name), values[0])
		}
	}
	if in.Header.Values(copySource) == nil {
		return out, nil
	}
	source, err := url.PathUnescape(strings.TrimPrefix(in.Header.Get(copySource), "/"))
	key, isInBucket := strings.CutPrefix(source, b.name+"/")
	// Some servers look for a version after they have decoded it.
	if err != nil || !isInBucket || !b.has(key) || strings.Contains(key, "?versionId=") {
		return nil, b.refuse("it can copy only what is under %q", b.prefix)
	}
	out.Set(b.headerName(copySource), httpbinding.EscapePath(source, false))
	return out, nil
}

func (b *Bucket) headerName(name string) string {
	if rest, ok := strings.CutPrefix(name, "X-Amz-"); ok && b.mount.GCS != nil {
		return "X-Goog-" + rest
	}
	return name
}
