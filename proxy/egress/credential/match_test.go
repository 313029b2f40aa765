package credential

import (
	"net/http"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/proxy/egress/mask"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

func TestAPathMatchesOnlyIfEveryServerWouldAgreeOnIt(t *testing.T) {
	for pattern, paths := range map[string][2]string{
		"/v1/runs": {"/v1/runs", "/v1/runs/ /v1 /V1/runs"},
		"/v1/*":    {"/v1 /v1/a/b /v10 /v1/a.b", `/v2 /v1/../admin /v1/. /v1//a /v1/%2e%2E/a /v1/a%2Fb /v1\a /v1/..;/a /v1/%252e`},
		"/v1/**":   {"/v1/a/b", "/v"},
		"*/runs":   {"/a/runs /a/xruns", "/runs/a /admin;/runs /admin%3F/runs"},
		"*":        {"/ /a", "/../a"},
	} {
		testenv.Equal(t, pattern+" is valid", validPathPattern(pattern), true)
		for i, want := range []bool{true, false} {
			for path := range strings.FieldsSeq(paths[i]) {
				testenv.Equal(t, pattern+" matches "+path, matchesPath([]string{pattern}, path), want)
			}
		}
	}
	for _, pattern := range []string{"", "v1", "/v1/*/runs", "/v1*", "/a?b=c", "**"} {
		testenv.Equal(t, pattern+" is valid", validPathPattern(pattern), false)
	}
}

func TestARequestIsSignedForTheServiceThatItIsFor(t *testing.T) {
	const (
		scope    = "/20260102/eu-west-1/execute-api/aws4_request"
		version2 = "/?AWSAccessKeyId=" + placeholderKeyID
	)
	for _, c := range [][3]string{
		{"https://my.bucket.s3.eu-north-1.amazonaws.com" + version2, "", "eu-north-1 s3"},
		{"https://bucket.s3-us-west-2.amazonaws.com" + version2, "", "us-west-2 s3"},
		{"https://s3-fips.dualstack.us-gov-west-1.amazonaws.com" + version2, "", "us-gov-west-1 s3"},
		{"https://s3.cn-north-1.amazonaws.com.cn/", "AWS " + placeholderKeyID + ":c2ln", "cn-north-1 s3"},
		{"https://sts.amazonaws.com" + version2, "", " "},
		{"https://s3.elb.amazonaws.com" + version2, "", " "},
		{"https://store.example.com" + version2, "", " "},
		{"https://1.dkr.ecr.us-east-1.amazonaws.com/", "Basic YTpi", " "},
		{"https://a.amazonaws.com/", sigV4 + " Credential=any" + scope + ",Signature=0", "eu-west-1 execute-api"},
		{"https://a.amazonaws.com/?X-Amz-Algorithm=" + sigV4 + "&X-Amz-Credential=" + placeholderKeyID + scope, "", "eu-west-1 execute-api"},
	} {
		req, err := http.NewRequest(http.MethodGet, c[0], nil)
		testenv.Must(t, err)
		if c[1] != "" {
			req.Header.Set("Authorization", c[1])
		}
		region, service, err := awsSignatures(req.Header, req.URL.Query())[0].scope(req.Host)
		testenv.Equal(t, c[0], region+" "+service, c[2])
		testenv.Equal(t, c[0]+" is refused", err != nil, c[2] == " ")
	}
}

func TestASecretTooShortToMaskIsMaskedWithTheValueThatItIsIn(t *testing.T) {
	header := warren.ProxyHeader{Name: "Cookie", ProxyValue: warren.ProxyValue{Type: warren.WorkspaceSecret, Value: "pin={PIN}"}}
	in := New(Config{
		ProxyConfig: warren.ProxyConfig{Rules: []warren.ProxyRule{{MatchHosts: []string{"api.test"}, Headers: []warren.ProxyHeader{header}}}},
		Secret:      func(string) (string, []string, error) { return "1234", []string{"api.test"}, nil },
	})
	secrets := mask.New(in.Secrets(policy.Target{Host: "api.test", Port: 443})...)
	testenv.Equal(t, "an echo", secrets.Text("Cookie: pin=1234, of 1234 bytes"), "Cookie: ********, of 1234 bytes")
}
