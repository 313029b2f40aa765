package credential

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

const (
	sigV4 = "AWS4-HMAC-SHA256"
	sigV2 = "AWS"
)

var (
	// s3Endpoint finds the region in the name of an S3 endpoint. The global one has none.
	s3Endpoint = regexp.MustCompile(`(?:^|\.)s3(?:-fips)?(?:\.dualstack)?(?:[.-]([a-z]{2,4}(?:-[a-z]+)+-\d+))?\.amazonaws\.com(?:\.cn)?$`)
	// s3Control matches the endpoints whose paths hold ARNs, and no keys of objects.
	s3Control = regexp.MustCompile(`(?:^|\.)s3-(?:control|outposts)(?:-fips)?(?:\.dualstack)?\.[a-z0-9-]+\.amazonaws\.com(?:\.cn)?$`)
)

// awsSignature is what a guest's signature says about itself.
type awsSignature struct {
	algorithm, keyID string
	// credentialScope is like 20260102/eu-west-1/s3/aws4_request.
	credentialScope string
	// headers are those that it covers.
	headers []string
	// parameters are those of the query that carry it.
	parameters []string
}

// awsSignatures lists a request's logins. One of another kind has no key ID.
func awsSignatures(header http.Header, query url.Values) []awsSignature {
	var found []awsSignature
	for _, login := range header.Values("Authorization") {
		found = append(found, parseAuthorization(login))
	}
	for _, credential := range query["X-Amz-Credential"] {
		signature := awsSignature{algorithm: query.Get("X-Amz-Algorithm"), headers: headerNames(query.Get("X-Amz-SignedHeaders"))}
		signature.keyID, signature.credentialScope, _ = strings.Cut(credential, "/")
		signature.parameters = []string{
			"X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires",
			"X-Amz-SignedHeaders", "X-Amz-Signature", "X-Amz-Security-Token",
		}
		found = append(found, signature)
	}
	for _, keyID := range query["AWSAccessKeyId"] {
		parameters := []string{"AWSAccessKeyId", "Signature", "Expires", "x-amz-security-token"}
		found = append(found, awsSignature{algorithm: sigV2, keyID: keyID, parameters: parameters})
	}
	return found
}

func parseAuthorization(login string) awsSignature {
	algorithm, fields, _ := strings.Cut(login, " ")
	signature := awsSignature{algorithm: algorithm}
	if algorithm == sigV2 {
		signature.keyID, _, _ = strings.Cut(fields, ":")
		return signature
	}
	if !strings.HasPrefix(algorithm, "AWS4-") {
		return signature
	}
	for field := range strings.FieldsFuncSeq(fields, func(r rune) bool { return r == ',' || r == ' ' }) {
		name, value, _ := strings.Cut(field, "=")
		switch name {
		case "Credential":
			signature.keyID, signature.credentialScope, _ = strings.Cut(value, "/")
		case "SignedHeaders":
			signature.headers = headerNames(value)
		}
	}
	return signature
}

func headerNames(list string) (names []string) {
	for name := range strings.SplitSeq(list, ";") {
		names = append(names, http.CanonicalHeaderKey(name))
	}
	return names
}

// scope returns the region and the service that the guest signed for. It guesses neither.
func (s awsSignature) scope(host string) (region, service string, err error) {
	switch s.algorithm {
	case sigV4:
		parts := strings.Split(s.credentialScope, "/")
		if len(parts) != 4 || parts[2] == "" || parts[3] != "aws4_request" {
			return "", "", errors.New("the signature's Credential must be like KEY/DATE/REGION/SERVICE/aws4_request")
		}
		return parts[1], parts[2], nil
	case sigV2:
		// This is how boto3 presigns for S3 by default.
		match := s3Endpoint.FindStringSubmatch(host)
		if match == nil {
			return "", "", errors.New(`a version 2 signature names no region; use SigV4, in boto3 with Config(signature_version="s3v4")`)
		}
		if match[1] == "" {
			// The SDKs define the global endpoint's signing region as this.
			return "us-east-1", "s3", nil
		}
		return match[1], "s3", nil
	}
	return "", "", fmt.Errorf("a signature by %.40q can't be made again; use %s, at an endpoint in one region", s.algorithm, sigV4)
}
