package egress

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
)

var (
	baseUser    = aws.Credentials{AccessKeyID: "AKIAREALKEY", SecretAccessKey: secret}
	assumedRole = aws.Credentials{AccessKeyID: "ASIAROLEKEY", SecretAccessKey: "the role's key", SessionToken: "session"}
	awsLogin    = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=(\w+)/(\d{8}/(.*)/(.+)/aws4_request), SignedHeaders=(.+), Signature=(.+)$`)
)

// withAWS returns a config with the base user's key, and the placeholder that it gives a guest.
func withAWS() (warren.ProxyConfig, aws.Credentials) {
	config := warren.ProxyConfig{Rules: []warren.ProxyRule{{
		Name: "aws", Type: warren.RuleAWS, MatchHosts: []string{"api.test", "*.amazonaws.com"},
		AWS: &warren.AWSAuth{
			AccessKeyID:     warren.ProxyValue{Type: warren.Opaque, Value: baseUser.AccessKeyID},
			SecretAccessKey: warren.ProxyValue{Type: warren.Opaque, Value: baseUser.SecretAccessKey},
		},
	}}}
	_, environment := credential.Environment(&config)
	return config, aws.Credentials{AccessKeyID: environment["AWS_ACCESS_KEY_ID"], SecretAccessKey: environment["AWS_SECRET_ACCESS_KEY"]}
}

func uriEncode(text, keep string) (encoded string) {
	for _, b := range []byte(text) {
		if 'a' <= b|0x20 && b|0x20 <= 'z' || strings.IndexByte("0123456789-._~"+keep, b) >= 0 {
			encoded += string(b)
		} else {
			encoded += fmt.Sprintf("%%%02X", b)
		}
	}
	return encoded
}

// verifySigV4 checks a request as AWS's servers do, with none of the SDK's code. It says who signed, and for what.
func verifySigV4(req *http.Request, body []byte) string {
	said := awsLogin.FindStringSubmatch(req.Header.Get("Authorization"))
	if said == nil {
		return "unsigned"
	}
	keyID, scope, region, service, names, signature := said[1], said[2], said[3], said[4], said[5], said[6]
	path := req.URL.Path
	if service != "s3" {
		path = strings.NewReplacer("//", "/", "/./", "/").Replace(req.URL.EscapedPath())
	}
	var query []string
	for name, values := range req.URL.Query() {
		query = append(query, uriEncode(name, "")+"="+uriEncode(values[0], ""))
	}
	slices.Sort(query)
	headers := ""
	req.Header.Set("Host", req.Host)
	for name := range strings.SplitSeq(names, ";") {
		headers += name + ":" + req.Header.Get(name) + "\n"
	}
	payload := req.Header.Get("X-Amz-Content-Sha256")
	if payload == "" {
		payload = fmt.Sprintf("%x", sha256.Sum256(body))
	}
	canonical := strings.Join([]string{req.Method, uriEncode(path, "/"), strings.Join(query, "&"), headers, names, payload}, "\n")
	toSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", req.Header.Get("X-Amz-Date"), scope, sha256.Sum256([]byte(canonical)))

	who, key := "user", baseUser
	if keyID == assumedRole.AccessKeyID {
		who, key = "role", assumedRole
	}
	sum := []byte("AWS4" + key.SecretAccessKey)
	for _, part := range append(strings.Split(scope, "/"), toSign) {
		mac := hmac.New(sha256.New, sum)
		mac.Write([]byte(part))
		sum = mac.Sum(nil)
	}
	if fmt.Sprintf("%x", sum) != signature || req.Header.Get("X-Amz-Security-Token") != key.SessionToken {
		return "mismatch"
	}
	return fmt.Sprint(who, " ", region, " ", service)
}

func describeSigned(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	fmt.Fprintln(w, verifySigV4(req, body), req.RequestURI, string(body), req.Header.Get("Authorization"))
}

// fetchSigned is fetch, of a request that the AWS SDK has signed.
func fetchSigned(t *testing.T, c *http.Client, key aws.Credentials, service, method, url, body string, headers ...string) string {
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	must(t, err)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = service == "s3" })
	must(t, signer.SignHTTP(t.Context(), key, req, fmt.Sprintf("%x", sha256.Sum256([]byte(body))), service, "eu-west-1", time.Now()))
	for name := range req.Header {
		headers = append(headers, name, req.Header.Get(name))
	}
	return fetch(c, method, url, body, headers...)
}

func TestWhatArrivesIsWhatWasSigned(t *testing.T) {
	config, placeholder := withAWS()
	c, url := newRig(t, config).client(true), web(t, public, describeSigned)
	contains(t, fetchSigned(t, c, placeholder, "sts", "POST", url+"/a%20b?z=1&a=2", "query"),
		"<user eu-west-1 sts /a%20b?a=2&z=1 query ", "Credential=***********/", "Signature=****")
	chunks := "2;chunk-signature=00\r\nin\r\n7;chunk-signature=00\r\n chunks\r\n0;chunk-signature=00\r\n\r\n"
	contains(t, fetchSigned(t, c, placeholder, "s3", "PUT", url+"/a%20b", chunks,
		"X-Amz-Content-Sha256", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "X-Amz-Decoded-Content-Length", "9", "Content-Encoding", "aws-chunked"),
		"<user eu-west-1 s3 /a%20b in chunks ")
}

func TestPathsAndQueriesAreSignedAsEachServiceChecksThem(t *testing.T) {
	config, placeholder := withAWS()
	c, url := newRig(t, config).client(true), web(t, public, describeSigned)
	for _, test := range []struct{ service, sent, arrives string }{
		{"s3", "/b/year=2026/a+b:c@d,e(f)!$&'*;.txt", "/b/year%3D2026/a%2Bb%3Ac%40d%2Ce%28f%29%21%24%26%27%2A%3B.txt"},
		{"s3", "/b/%c3%a9%7e%41%2Fx%25", "/b/%C3%A9~A/x%25"},
		{"s3", "/b//./../key", "/b//./../key"},
		{"s3", "/b?prefix=a;b%20c&acl", "/b?acl=&prefix=a%3Bb%20c"},
		{"lambda", "/functions/arn%3Aaws%2Ff/a:b", "/functions/arn%3Aaws%2Ff/a:b"},
		{"execute-api", "/a//b/./c/", "/a//b/./c/"},
	} {
		got := fetchSigned(t, c, placeholder, test.service, "GET", url+test.sent, "")
		contains(t, got, "<user eu-west-1 "+test.service+" "+test.arrives+" ")
	}
	control := strings.Replace(url, "api.test", "1234.s3-control.eu-west-1.amazonaws.com", 1)
	contains(t, fetchSigned(t, c, placeholder, "s3", "GET", control+"/tags/arn:aws%2Fx", ""), " /tags/arn%3Aaws%2Fx ")
	contains(t, fetchSigned(t, c, placeholder, "s3", "GET", url+"/b?prefix=%zz", ""), "502", "the query can't be signed")
}

func TestOnlyThePlaceholderIsExchangedForTheRulesKey(t *testing.T) {
	config, placeholder := withAWS()
	r, url := newRig(t, config), web(t, public, describeSigned)
	c := r.client(false)
	got := fetchSigned(t, c, assumedRole, "s3", "GET", url+"/b/key", "", "Range", "bytes=1-2", "Accept-Encoding", "gzip")
	contains(t, got, "<role eu-west-1 s3 ")
	contains(t, fetchSigned(t, c, assumedRole, "sts", "POST", url+"/", "Action=GetCallerIdentity"), "<role eu-west-1 sts ")
	lookalike := aws.Credentials{AccessKeyID: placeholder.AccessKeyID + "2", SecretAccessKey: "another"}
	contains(t, fetchSigned(t, c, lookalike, "s3", "GET", url+"/b/key", ""), "<mismatch ")
	contains(t, fetch(c, "GET", url+"/b/key", "", "Authorization", "AWS ASIAROLEKEY:c2ln"), "<unsigned ", "AWS ASIAROLEKEY:c2ln")
	contains(t, fetch(c, "GET", url+"/b/key?X-Amz-Credential=ASIAROLEKEY%2F20260102", ""), "<unsigned ")
	// A form can carry a signature in its body.
	contains(t, fetch(c, "POST", url+"/b", "AWSAccessKeyId=ASIAROLEKEY"), "<unsigned ")
	testenv.Equal(t, "injections", r.count("credential.injected aws"), 0)
}

func TestTheRegionAndTheServiceAreNeverGuessed(t *testing.T) {
	config, placeholder := withAWS()
	c, url := newRig(t, config).client(true), web(t, public, describeSigned)
	at := func(host string) string { return strings.Replace(url, "api.test", host, 1) }

	req, err := http.NewRequest("GET", at("email.us-east-2.amazonaws.com")+"/v2?a=1", nil)
	must(t, err)
	presigned, _, err := v4.NewSigner().PresignHTTP(t.Context(), placeholder, req, "UNSIGNED-PAYLOAD", "ses", "US_2", time.Now())
	must(t, err)
	contains(t, fetch(c, "GET", presigned, ""), "<user US_2 ses /v2?a=1 ")

	version2 := "/key?Signature=c2ln&Expires=1&AWSAccessKeyId=" + placeholder.AccessKeyID
	contains(t, fetch(c, "GET", at("b.s3.dualstack.ap-south-1.amazonaws.com")+version2, ""), "<user ap-south-1 s3 /key ")
	contains(t, fetch(c, "GET", at("b.s3.amazonaws.com")+version2, ""), "<user us-east-1 s3 /key ")
	contains(t, fetch(c, "GET", url+version2, ""), "502", "names no region", "s3v4")

	for login, says := range map[string]string{
		"AWS4-ECDSA-P256-SHA256 Credential=%s/20260102/s3/aws4_request": "can't be made again",
		"AWS4-HMAC-SHA256 Credential=%s/20260102":                       "must be like",
	} {
		contains(t, fetch(c, "GET", url, "", "Authorization", fmt.Sprintf(login, placeholder.AccessKeyID)), "502", says)
	}
}

func TestASessionTokenThatHoldsTheKeyIDArrivesWhole(t *testing.T) {
	config, placeholder := withAWS()
	token := base64.RawURLEncoding.EncodeToString([]byte(`{"parent":"` + baseUser.AccessKeyID + `"}`))
	c, url := newRig(t, config).client(false), web(t, public, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "%s %s %x", token, baseUser.AccessKeyID, secret)
	})
	contains(t, fetchSigned(t, c, placeholder, "sts", "POST", url, "Action=AssumeRole"), "<"+token+" *********** "+masked+masked+">")
	testenv.Equal(t, "another service can give it", strings.Contains(fetchSigned(t, c, placeholder, "s3", "GET", url, ""), token), false)
}
