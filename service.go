package warren

import "time"

// ServiceTokenHeader carries a [ServiceURL]'s token in a program's requests.
const ServiceTokenHeader = "X-Langsmith-Sandbox-Service-Token"

// ServiceURL is a way to a server on one port of one sandbox. It needs no API key.
type ServiceURL struct {
	// URL is for programs, which send Token in [ServiceTokenHeader]. It ends in a slash.
	URL   string `json:"service_url"`
	Token string `json:"token"`
	// BrowserURL lets in whoever opens it.
	BrowserURL string    `json:"browser_url"`
	ExpiresAt  time.Time `json:"expires_at"`
}

// Service is a port that has tokens which are still good.
type Service struct {
	Port int `json:"port"`
	// Access is "token".
	Access    string    `json:"access"`
	CreatedAt time.Time `json:"created_at"`
	CreatedBy string    `json:"created_by"`
	// ExpiresAt is when the last of them expires.
	ExpiresAt time.Time `json:"expires_at"`
}

// DownloadURL is a link to one file of one sandbox, for whoever holds it.
type DownloadURL struct {
	URL   string `json:"download_url"`
	Token string `json:"token"`
	// ExpiresAt is nil for a link that lasts until it is revoked.
	ExpiresAt *time.Time `json:"expires_at"`
}
