package trial

import (
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestRedactRemovesTheLoginsAndQueriesOfURLs(t *testing.T) {
	for text, want := range map[string]string{
		"via http://me:hunter2@proxy.test:3128 failed": "via http://[redacted]@proxy.test:3128 failed",
		"http://me:p@ss/word@proxy.test":               "http://[redacted]@proxy.test",
		`get "https://files.test/a?sig=abc": refused`:  `get "https://files.test/a?[redacted]": refused`,
		"url=http://127.0.0.1:7700 by a@b.test?":       "url=http://127.0.0.1:7700 by a@b.test?",
	} {
		testenv.Equal(t, text, Redact(text, ""), want)
	}
}

func TestALogLosesTheTrialsOwnSecrets(t *testing.T) {
	tr := &trial{server: &server{credential: "CREDENTIAL"}, node: &node{adminKey: "KEY"}}
	testenv.Equal(t, "lines", tr.lines("sent CREDENTIAL\r\nwith KEY\n"), []string{"sent [redacted]", "with [redacted]"})
}
