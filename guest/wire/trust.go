package wire

// Trust is what lets a guest's programs accept the certificates that the node makes.
type Trust struct {
	// CAs are to be trusted besides the public ones, in PEM.
	CAs string `json:"cas"`
	// Roots are the public ones, for an image that has none. Only a boot is sent them.
	Roots string `json:"roots,omitempty"`
	// Bundles are the files that the sandbox's own [BundleVariables] name.
	Bundles []string `json:"bundles,omitempty"`
}

// JavaTrustStore has the system's bundle in the form that Java reads.
const JavaTrustStore = "/etc/warren/truststore.jks"

// JavaOptionsVariable can lead Java to that store.
const JavaOptionsVariable = "JAVA_TOOL_OPTIONS"

// ExtraCAsVariable names a file that Node trusts besides its own roots.
const ExtraCAsVariable = "NODE_EXTRA_CA_CERTS"

// BundleVariables each name the file of all the CAs that some programs trust.
func BundleVariables() []string {
	return []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CONDA_SSL_VERIFY", "HTTPLIB2_CA_CERTS",
		"AWS_CA_BUNDLE", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "CARGO_HTTP_CAINFO", "DENO_CERT",
	}
}
