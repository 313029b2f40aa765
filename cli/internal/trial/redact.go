package trial

import (
	"regexp"
	"strings"
)

const redacted = "[redacted]"

var (
	// urlLogin goes to the last @, since a password may have one, or a slash, that nobody escaped.
	urlLogin = regexp.MustCompile(`(://)\S*@`)
	// urlQuery is where a signed link has its token.
	urlQuery = regexp.MustCompile(`(://[^\s?]*\?)[^\s"']+`)
)

// Redact removes the secrets from text, and the login and query of every URL.
func Redact(text string, secrets ...string) string {
	for _, secret := range secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, redacted)
		}
	}
	text = urlLogin.ReplaceAllString(text, "${1}"+redacted+"@")
	return urlQuery.ReplaceAllString(text, "${1}"+redacted)
}

// redact removes the trial's own secrets too. They die with it, but a reader of the report can't know that.
func (t *trial) redact(text string) string {
	var secrets []string
	if t.server != nil {
		secrets = append(secrets, t.server.credential)
	}
	if t.node != nil {
		secrets = append(secrets, t.node.adminKey)
	}
	return Redact(text, secrets...)
}

// lines prepares a log for the report.
func (t *trial) lines(log string) []string {
	return strings.FieldsFunc(t.redact(log), func(r rune) bool { return r == '\n' || r == '\r' })
}
