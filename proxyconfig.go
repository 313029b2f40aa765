package warren

// ProxyConfig says where a sandbox may connect, and which credentials the node
// adds to its requests. The zero value allows every public host, and adds none.
type ProxyConfig struct {
	Description   string        `json:"description,omitempty"`
	AccessControl AccessControl `json:"access_control,omitzero"`
	// NoProxy has the hosts whose TLS an allow list or approvals don't have opened, for programs that pin
	// certificates or present their own. It allows nothing, and a rule or a callback overrides it.
	// Its entries are those of [AccessControl], or .domain for a domain and all under it.
	NoProxy []string `json:"no_proxy,omitempty" since:"8"`
	// The first of Rules that matches a request applies. With none, the first of Callbacks does.
	Rules     []ProxyRule     `json:"rules,omitempty"`
	Callbacks []ProxyCallback `json:"callbacks,omitempty"`
	// Sensitive marks a sandbox as holding data that must not leak. See [RuleOfTwo].
	Sensitive bool `json:"sensitive,omitempty"`
	// Approvals holds whatever is outside the allow list until a person decides.
	Approvals bool `json:"approvals,omitempty"`
}

// AccessControl has one list or neither. An entry is a host, *.domain, * or an IP
// address, each with an optional :port, or else a CIDR range or a ~regex.
type AccessControl struct {
	// AllowList is nil if there is none. An empty one allows nothing.
	AllowList []string `json:"allow_list,omitzero"`
	DenyList  []string `json:"deny_list,omitempty"`
}

// RuleType says how a [ProxyRule] authenticates a request.
type RuleType string

// The types of a rule.
const (
	RuleHeaders RuleType = ""
	RuleAWS     RuleType = "aws"
	RuleGCP     RuleType = "gcp"
)

// ProxyRule adds credentials to the requests that it matches. It allows none by itself.
type ProxyRule struct {
	Name        string   `json:"name"`
	Description string   `json:"description,omitempty"`
	Type        RuleType `json:"type,omitempty"`
	// Enabled is true if it is nil.
	Enabled *bool `json:"enabled,omitempty"`

	// MatchHosts has hosts and *.domains. AWS and GCP rules default to their provider's.
	MatchHosts []string `json:"match_hosts,omitempty"`
	// MatchPaths has exact paths, prefixes like /v1/* and suffixes like */runs. Empty means all.
	MatchPaths []string `json:"match_paths,omitempty"`
	// MatchHeaders has lines of "name: value", all of which a request must carry.
	MatchHeaders []string `json:"match_headers,omitempty"`
	MatchPort    int      `json:"match_port,omitempty"`
	// MatchScheme is "https" or empty. A rule that has a secret never applies to plain HTTP.
	MatchScheme string `json:"match_scheme,omitempty"`

	// Headers replace those that the guest sent.
	Headers   []ProxyHeader `json:"headers,omitempty"`
	BasicAuth *BasicAuth    `json:"basic_auth,omitempty"`
	AWS       *AWSAuth      `json:"aws,omitempty"`
	GCP       *GCPAuth      `json:"gcp,omitempty"`
	// EnvVars are placeholders, for programs that won't start without a credential.
	EnvVars map[string]string `json:"env_vars,omitempty"`
}

// ValueType says where a [ProxyValue] comes from.
type ValueType string

// The types of a value.
const (
	// Plaintext is no secret.
	Plaintext ValueType = "plaintext"
	// Opaque is a secret that is kept with the sandbox, and never returned. In an
	// update, an empty one keeps what is stored.
	Opaque ValueType = "opaque"
	// WorkspaceSecret is a template like "Bearer {NAME}", filled in from the
	// owner's [Secret] of that name at each request.
	WorkspaceSecret ValueType = "workspace_secret"
)

// ProxyValue is text that the node sends on a sandbox's behalf.
type ProxyValue struct {
	Type  ValueType `json:"type"`
	Value string    `json:"value,omitempty"`
	// IsSet is true in replies.
	IsSet bool `json:"is_set,omitempty"`
}

// ProxyHeader is one HTTP header.
type ProxyHeader struct {
	Name string `json:"name"`
	ProxyValue
}

// BasicAuth sets the Authorization header from a password or a token.
type BasicAuth struct {
	Username string     `json:"username"`
	Password ProxyValue `json:"password"`
}

// AWSAuth signs requests with Signature Version 4.
type AWSAuth struct {
	AccessKeyID     ProxyValue `json:"access_key_id"`
	SecretAccessKey ProxyValue `json:"secret_access_key"`
}

// GCPAuth adds an access token of a Google service account.
type GCPAuth struct {
	ServiceAccountJSON ProxyValue `json:"service_account_json"`
	// Scopes is that of the whole Cloud Platform if it is empty.
	Scopes []string `json:"scopes,omitempty"`
}

// ProxyCallback asks a server of the user's for the headers to add.
type ProxyCallback struct {
	MatchHosts []string `json:"match_hosts"`
	URL        string   `json:"url"`
	// TTLSeconds, from 60 to 3600, is how long an answer is reused.
	TTLSeconds     int           `json:"ttl_seconds"`
	RequestHeaders []ProxyHeader `json:"request_headers,omitempty"`
	// FullRequest sends the server each request, and reuses no answer.
	FullRequest bool `json:"full_request,omitempty"`
}

// RuleOfTwo says which of three things a sandbox has. With all three, code that
// has been misled can send its data anywhere unseen.
type RuleOfTwo struct {
	// SensitiveData says that it has credentials, or that it or its snapshot is marked sensitive.
	SensitiveData bool `json:"sensitive_data"`
	// OpenAccess says that no allow list keeps it to known hosts.
	OpenAccess     bool `json:"open_access"`
	NoPersonInLoop bool `json:"no_person_in_loop"`
	// Warning is set if it has all three, or would without approvals that the node imposes.
	Warning string `json:"warning,omitempty"`
}
