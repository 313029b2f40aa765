package credential

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/warren-sandbox/warren"
)

const (
	payloadHeader   = "X-Amz-Content-Sha256"
	unsignedPayload = "UNSIGNED-PAYLOAD"
	// maxHashedBody bounds a body that has to be held, to be hashed. Those for S3 stream.
	maxHashedBody = 16 << 20
)

var (
	// credentialScope finds the region and the service that a guest signed for.
	credentialScope = regexp.MustCompile(`/\d{8}/([a-z0-9-]{0,64})/([a-z0-9-]{1,64})/aws4_request`)
	// endpoint finds them in a host, the other way round.
	endpoint  = regexp.MustCompile(`(?:^|\.)([a-z0-9-]+?)(?:\.dualstack)?(?:[.-]([a-z]{2}(?:-[a-z]+)+-\d+))?\.amazonaws\.com$`)
	presigned = []string{"X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires", "X-Amz-SignedHeaders", "X-Amz-Signature", "X-Amz-Security-Token", "AWSAccessKeyId", "Signature", "Expires"}
)

// scopeOf returns an empty service for a request that is to go as it is.
func scopeOf(r Request) (region, service string) {
	query := r.URL.Query()
	signer := cmp.Or(query.Get("X-Amz-Credential"), query.Get("AWSAccessKeyId"))
	if signer != "" && !strings.HasPrefix(signer, placeholderKeyID) {
		// Someone else signed this URL, and a second signature would be refused.
		return "", ""
	}
	// A registry's or a repository's own login.
	if login := r.Header.Get("Authorization"); login != "" && !strings.HasPrefix(login, "AWS") {
		return "", ""
	}
	if match := credentialScope.FindStringSubmatch(cmp.Or(signer, r.Header.Get("Authorization"))); match != nil {
		return match[1], match[2]
	}
	if match := endpoint.FindStringSubmatch(r.Target.Host); match != nil {
		return cmp.Or(match[2], "us-east-1"), match[1]
	}
	// Any other host is there because the user named it, and is a store like S3.
	return "us-east-1", "s3"
}

func (in *Injector) signForAWS(r Request, auth *warren.AWSAuth, done *Injection) error {
	region, service := scopeOf(r)
	if service == "" {
		done.Rule = ""
		return nil
	}
	id, idErr := in.resolve(auth.AccessKeyID, r.Target.Host, done)
	secret, err := in.resolve(auth.SecretAccessKey, r.Target.Host, done)
	if err := cmp.Or(idErr, err); err != nil {
		return err
	}
	isS3 := service == "s3" || strings.HasPrefix(service, "s3-") || service == "s3express"
	done.Stored = isS3 && r.Method == http.MethodGet
	payload, err := payloadHash(r, isS3)
	if err != nil {
		return err
	}
	if query := r.URL.Query(); query.Has("X-Amz-Credential") || query.Has("AWSAccessKeyId") {
		for _, name := range presigned {
			query.Del(name)
		}
		r.URL.RawQuery = query.Encode()
	}
	r.Header.Del("X-Amz-Security-Token")

	// Only headers that nothing on the way will change are signed.
	signed := &http.Request{Method: r.Method, URL: r.URL, Host: r.Host, Header: http.Header{}, ContentLength: r.ContentLength}
	for name, values := range r.Header {
		if strings.HasPrefix(name, "X-Amz-") || name == "Content-Type" || name == "Content-Md5" {
			signed.Header[name] = values
		}
	}
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = isS3 })
	if err := signer.SignHTTP(r.Context(), aws.Credentials{AccessKeyID: id, SecretAccessKey: secret}, signed, payload, service, region, time.Now()); err != nil {
		return err
	}
	r.Host, r.Header["X-Amz-Date"], r.Header["Authorization"] = signed.Host, signed.Header["X-Amz-Date"], signed.Header["Authorization"]
	// An echoed signature could be replayed for some minutes.
	_, signature, _ := strings.Cut(signed.Header.Get("Authorization"), "Signature=")
	done.Fleeting = signature
	return nil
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
	r.ContentLength, r.TransferEncoding = size, nil
	r.Body = struct {
		io.Reader
		io.Closer
	}{httputil.NewChunkedReader(r.Body), r.Body}
	if size == 0 {
		r.Body = http.NoBody
	}
	codings := slices.DeleteFunc(strings.Split(r.Header.Get("Content-Encoding"), ","), func(c string) bool { return c == "" || strings.TrimSpace(c) == "aws-chunked" })
	for _, name := range []string{"Content-Encoding", "X-Amz-Decoded-Content-Length", "X-Amz-Trailer", "X-Amz-Sdk-Checksum-Algorithm"} {
		r.Header.Del(name)
	}
	if len(codings) > 0 {
		r.Header.Set("Content-Encoding", strings.TrimSpace(strings.Join(codings, ",")))
	}
	return nil
}
