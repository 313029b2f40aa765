package credential

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/warren-sandbox/warren"
)

const (
	payloadHeader   = "X-Amz-Content-Sha256"
	unsignedPayload = "UNSIGNED-PAYLOAD"
	// maxHashedBody bounds a body that has to be held, to be hashed. Those for S3 stream.
	maxHashedBody = 16 << 20
)

// s3Services are the signing names that follow S3's rules for paths and bodies.
var s3Services = []string{"s3", "s3-outposts", "s3-object-lambda", "s3express"}

// signForAWS replaces a signature that was made with the placeholder. Any other request
// goes as it is, since the rule's key may have more rights than the guest chose to use.
func (in *Injector) signForAWS(r Request, auth *warren.AWSAuth, done *Injection) error {
	// Left alone, a parameter with a semicolon would be dropped.
	query, queryErr := url.ParseQuery(strings.ReplaceAll(r.URL.RawQuery, ";", "%3B"))
	signatures := awsSignatures(r.Header, query)
	if len(signatures) != 1 || signatures[0].keyID != placeholderKeyID {
		done.Rule = ""
		for _, signature := range signatures {
			done.GuestSigned = append(done.GuestSigned, signature.headers...)
		}
		return nil
	}
	if queryErr != nil {
		return fmt.Errorf("the query can't be signed: %w", queryErr)
	}
	region, service, err := signatures[0].scope(r.Target.Host)
	if err != nil {
		return err
	}
	id, err := in.resolve(auth.AccessKeyID, r.Target.Host, done)
	if err != nil {
		return err
	}
	secret, err := in.resolve(auth.SecretAccessKey, r.Target.Host, done)
	if err != nil {
		return err
	}
	if service == "sts" {
		// MinIO's session tokens hold the key ID, in Base64.
		done.Embedded = id
	}
	isS3 := slices.Contains(s3Services, service)
	done.Stored = isS3 && r.Method == http.MethodGet
	payload, err := payloadHash(r, isS3)
	if err != nil {
		return err
	}
	for _, name := range signatures[0].parameters {
		query.Del(name)
	}
	r.URL.RawQuery = query.Encode()
	r.Header.Del("X-Amz-Security-Token")

	signed := signable(r, isS3)
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = isS3 })
	key := aws.Credentials{AccessKeyID: id, SecretAccessKey: secret}
	err = signer.SignHTTP(r.Context(), key, signed, payload, service, region, time.Now())
	if err != nil {
		return err
	}
	r.Host = signed.Host
	r.URL.RawQuery = signed.URL.RawQuery
	if isS3 {
		r.URL.RawPath = signed.URL.RawPath
	}
	r.Header["X-Amz-Date"] = signed.Header["X-Amz-Date"]
	r.Header["Authorization"] = signed.Header["Authorization"]
	// An echoed signature could be replayed for some minutes.
	_, done.Fleeting, _ = strings.Cut(signed.Header.Get("Authorization"), "Signature=")
	return nil
}

// AskForSignature marks a request as a guest's library would, for an AWS rule to sign it.
func AskForSignature(h http.Header, region, service string) {
	const format = "AWS4-HMAC-SHA256 Credential=%s/20060102/%s/%s/aws4_request, SignedHeaders=host, Signature=0"
	h.Set("Authorization", fmt.Sprintf(format, placeholderKeyID, region, service))
}

// signable returns the parts of a request that are signed, with the path as the service will check it.
func signable(r Request, isS3 bool) *http.Request {
	address := *r.URL
	switch {
	case !isS3:
		address.RawPath = normalPath(r.URL.EscapedPath())
		address.Path, _ = url.PathUnescape(address.RawPath)
	case s3Control.MatchString(r.Target.Host):
		address.RawPath = encodeSegments(r.URL.EscapedPath())
	default:
		address.RawPath = httpbinding.EscapePath(r.URL.Path, false)
	}
	signed := &http.Request{Method: r.Method, URL: &address, Host: r.Host, Header: http.Header{}, ContentLength: r.ContentLength}
	// Only headers that nothing on the way will change are signed.
	for name, values := range r.Header {
		if strings.HasPrefix(name, "X-Amz-") || name == "Content-Type" || name == "Content-Md5" {
			signed.Header[name] = values
		}
	}
	return signed
}

// normalPath drops the empty and dot segments, as every service but S3 does before it checks a signature.
func normalPath(escaped string) string {
	normal := path.Clean("/" + escaped)
	if normal != "/" && strings.HasSuffix(escaped, "/") {
		return normal + "/"
	}
	return normal
}

// encodeSegments encodes a path once, and keeps the encoded slashes of an ARN in it.
func encodeSegments(escaped string) string {
	segments := strings.Split(escaped, "/")
	for i, segment := range segments {
		// EscapedPath gives only what can be unescaped.
		plain, _ := url.PathUnescape(segment)
		segments[i] = httpbinding.EscapePath(plain, true)
	}
	return strings.Join(segments, "/")
}

func payloadHash(r Request, isS3 bool) (string, error) {
	hash := r.Header.Get(payloadHeader)
	switch {
	case strings.HasPrefix(hash, "STREAMING-AWS4-") && strings.Contains(hash, "-PAYLOAD"):
		if err := unchunk(r.Request); err != nil {
			return "", err
		}
	case strings.HasPrefix(hash, "STREAMING-AWS4-"):
		return "", errors.New("a stream whose events are each signed can't be signed again")
	case hash != "":
		return hash, nil
	case !isS3:
		body, whole, err := r.Peek(maxHashedBody)
		if err == nil && !whole {
			err = fmt.Errorf("a body of over %d MiB needs its hash in %s", maxHashedBody>>20, payloadHeader)
		}
		sum := sha256.Sum256(body)
		return hex.EncodeToString(sum[:]), err
	}
	r.Header.Set(payloadHeader, unsignedPayload)
	return unsignedPayload, nil
}

// unchunk takes the data out of chunks that the guest signed with its placeholder.
func unchunk(r *http.Request) error {
	size, err := strconv.ParseInt(r.Header.Get("X-Amz-Decoded-Content-Length"), 10, 64)
	if err != nil || size < 0 || r.Body == nil {
		return errors.New("a body in signed chunks needs X-Amz-Decoded-Content-Length")
	}
	r.ContentLength = size
	r.TransferEncoding = nil
	r.Body = struct {
		io.Reader
		io.Closer
	}{httputil.NewChunkedReader(r.Body), r.Body}
	if size == 0 {
		r.Body = http.NoBody
	}
	codings := strings.Split(r.Header.Get("Content-Encoding"), ",")
	codings = slices.DeleteFunc(codings, func(c string) bool { return c == "" || strings.TrimSpace(c) == "aws-chunked" })
	for _, name := range []string{"Content-Encoding", "X-Amz-Decoded-Content-Length", "X-Amz-Trailer", "X-Amz-Sdk-Checksum-Algorithm"} {
		r.Header.Del(name)
	}
	if len(codings) > 0 {
		r.Header.Set("Content-Encoding", strings.TrimSpace(strings.Join(codings, ",")))
	}
	return nil
}
