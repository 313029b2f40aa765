// Package mount checks a sandbox's mounts, and holds each request for a bucket to its mount's bucket, prefix and mode.
//
// It is implementation, and no part of Warren's Go API.
package mount

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	top           = "mount_config"
	defaultRegion = "us-east-1"
	// maxKeyBytes is S3's own limit, and maxSeconds is a year.
	maxKeyBytes = 1024
	maxSeconds  = 365 * 24 * 3600
)

var (
	validID     = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	validBucket = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,220}[A-Za-z0-9]$`)
	validRegion = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	// invalidRef has what git-check-ref-format(1) forbids.
	invalidRef = regexp.MustCompile(`[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^/|[/.]$`)
	ruleField  = regexp.MustCompile(`(proxy_config\.)?rules\.\d+\.`)
)

func fault(field, format string, args ...any) error {
	return warren.Invalidf(field, "%s: %s", field, fmt.Sprintf(format, args...))
}

// Check refuses a bad config, less its paths and the values of its credentials, and puts a good one in its usual form.
// hasAWSRule says whether the sandbox has a rule that can sign for a host.
func Check(config *warren.MountConfig, hasAWSRule func(policy.Target) bool) error {
	if len(config.Mounts) > warren.MaxMounts {
		return fault(top+".mounts", "a sandbox may have %d", warren.MaxMounts)
	}
	ids, types := map[string]bool{}, map[warren.MountType]bool{}
	for i := range config.Mounts {
		m, field := &config.Mounts[i], fmt.Sprint(top, ".mounts.", i)
		if !validID.MatchString(m.ID) || ids[m.ID] {
			return fault(field+".id", "each mount needs its own, of 1 to 64 letters, digits, _ and -")
		}
		ids[m.ID], types[m.Type] = true, true
		if err := checkMount(field, m); err != nil {
			return err
		}
		if m.S3 != nil && config.Auth.AWS == nil && !hasAWSRule(BucketOf(*m).Target) {
			return fault(top+".auth.aws", "mount %q needs it, or an aws rule in proxy_config for %s", m.ID, BucketOf(*m).Target.Host)
		}
	}
	switch {
	case config.Auth.AWS != nil && !types[warren.MountS3]:
		return fault(top+".auth.aws", "there is no s3 mount to use it")
	case types[warren.MountGCS] != (config.Auth.GCP != nil):
		return fault(top+".auth.gcp", "it goes together with a gcs mount")
	case config.Auth.GCP != nil && len(config.Auth.GCP.Scopes) > 0:
		return fault(top+".auth.gcp.scopes", "each mount gets the scope that it needs; leave this out")
	}
	return nil
}

func checkMount(field string, m *warren.Mount) error {
	blocks := map[warren.MountType]bool{warren.MountS3: m.S3 != nil, warren.MountGCS: m.GCS != nil, warren.MountGit: m.Git != nil}
	if _, known := blocks[m.Type]; !known {
		return fault(field+".type", "%.40q is not supported; use s3, gcs or git", m.Type)
	}
	for _, kind := range []warren.MountType{warren.MountS3, warren.MountGCS, warren.MountGit} {
		if blocks[kind] != (kind == m.Type) {
			return fault(field+"."+string(kind), "it goes together with the type %q", kind)
		}
	}
	if m.Type == warren.MountGit {
		return checkGit(field, m)
	}
	switch writeBack := *cmp.Or(m.Cache.WritebackSeconds, new(0)); {
	case m.RefreshIntervalSeconds < 0 || m.RefreshIntervalSeconds > maxSeconds:
		return fault(field+".refresh_interval_seconds", "it must be from 1 to %d", maxSeconds)
	case writeBack < 0 || writeBack > maxSeconds:
		return fault(field+".cache.writeback_seconds", "it must be from 0 to %d", maxSeconds)
	case m.Cache.MaxSizeBytes < 0:
		return fault(field+".cache.max_size_bytes", "it can't be negative")
	case m.S3 != nil:
		return checkS3(field+".s3", m.S3)
	}
	m.GCS.Location = strings.ToLower(m.GCS.Location)
	if m.GCS.Location != "" && !validRegion.MatchString(m.GCS.Location) {
		return fault(field+".gcs.location", "%.80q is not a region like europe-west1", m.GCS.Location)
	}
	return checkBucket(field+".gcs", m.GCS.Bucket, &m.GCS.Prefix)
}

func checkS3(field string, s *warren.S3Mount) error {
	s.Region = cmp.Or(s.Region, defaultRegion)
	if !validRegion.MatchString(s.Region) {
		return fault(field+".region", "%.80q is not a region like us-east-1", s.Region)
	}
	s.EndpointURL = cmp.Or(s.EndpointURL, "https://"+awsHost)
	endpoint, err := parseURL(s.EndpointURL)
	if err == nil && !isSafeKey(strings.TrimPrefix(endpoint.Path, "/")) {
		err = errors.New("its path has an empty or a dot segment")
	}
	if err != nil {
		return fault(field+".endpoint_url", "%v", err)
	}
	return checkBucket(field, s.Bucket, &s.Prefix)
}

// checkBucket has a prefix end with a slash, so that "logs" doesn't take in "logs-private".
func checkBucket(field, name string, prefix *string) error {
	if !validBucket.MatchString(name) || strings.Contains(name, "..") {
		return fault(field+".bucket", "%.80q is not a bucket's name; give the name alone, and any path in prefix", name)
	}
	*prefix = strings.TrimPrefix(strings.Trim(*prefix, "/")+"/", "/")
	if len(*prefix) > maxKeyBytes || !isSafeKey(*prefix) || strings.ContainsFunc(*prefix, unicode.IsControl) {
		return fault(field+".prefix", "it must be a path of up to %d bytes, with no empty or dot segment", maxKeyBytes)
	}
	return nil
}

func checkGit(field string, m *warren.Mount) error {
	if m.Cache != (warren.MountCache{}) || m.RefreshIntervalSeconds != 0 {
		return fault(field, "a git mount has no cache, and its refresh_interval_seconds goes in git")
	}
	m.ReadOnly = true
	field += ".git"
	remote, err := parseURL(m.Git.RemoteURL)
	switch ref := m.Git.Ref; {
	case err != nil:
		return fault(field+".remote_url", "%v", err)
	case remote.Scheme != "https" || strings.Trim(remote.Path, "/") == "":
		return fault(field+".remote_url", "it must be like https://HOST/REPOSITORY")
	case m.Git.RefreshIntervalSeconds < 0 || m.Git.RefreshIntervalSeconds > maxSeconds:
		return fault(field+".refresh_interval_seconds", "it must be from 1 to %d", maxSeconds)
	case ref == warren.GitRef{}:
		return nil
	case ref.Type != "branch" && ref.Type != "tag":
		return fault(field+".ref.type", "use branch or tag")
	case ref.Name == "" || len(ref.Name) > 255 || invalidRef.MatchString(ref.Name):
		return fault(field+".ref.name", "%.80q can't be the name of a %s", ref.Name, ref.Type)
	}
	return nil
}

// parseURL never quotes the text, which may hold a password.
func parseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	isOdd := func(r rune) bool { return unicode.IsSpace(r) || r == '?' || r == '#' }
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || len(text) > 2048 || strings.ContainsFunc(text, isOdd) {
		return nil, errors.New("it must be a URL like https://HOST, with no query")
	}
	if u.User != nil {
		return nil, errors.New("it can't hold a login, which the guest would see")
	}
	if _, err := targetOf(u); err != nil {
		return nil, err
	}
	return u, nil
}

// Rules returns the credentials of a config that has passed [Check] as the rules of a proxy config, which
// shares their values. So they are checked and sealed like those. They must never be a sandbox's own rules.
func Rules(config *warren.MountConfig) *warren.ProxyConfig {
	aws := warren.ProxyRule{Name: "aws", Type: warren.RuleAWS, AWS: config.Auth.AWS}
	gcp := warren.ProxyRule{Name: "gcp", Type: warren.RuleGCP, GCP: config.Auth.GCP}
	for _, m := range config.Mounts {
		switch m.Type {
		case warren.MountS3:
			aws.MatchHosts = append(aws.MatchHosts, BucketOf(m).Target.Host)
		case warren.MountGCS:
			gcp.MatchHosts = append(gcp.MatchHosts, BucketOf(m).Target.Host)
		case warren.MountGit:
		}
	}
	rules := &warren.ProxyConfig{}
	if aws.AWS != nil {
		rules.Rules = append(rules.Rules, aws)
	}
	if gcp.GCP != nil {
		rules.Rules = append(rules.Rules, gcp)
	}
	return rules
}

// AuthOf undoes [Rules].
func AuthOf(rules warren.ProxyConfig) (auth warren.MountAuth) {
	for _, r := range rules.Rules {
		auth.AWS = cmp.Or(auth.AWS, r.AWS)
		auth.GCP = cmp.Or(auth.GCP, r.GCP)
	}
	return auth
}

// Blame has an error about one of [Rules] name the field that it came from.
func Blame(err error) error {
	e, ok := errors.AsType[*warren.Error](err)
	if !ok {
		return err
	}
	const auth = top + ".auth."
	return warren.Invalidf(ruleField.ReplaceAllString(e.Field, auth), "%s", ruleField.ReplaceAllString(e.Error(), auth))
}
