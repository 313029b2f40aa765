package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestBuildSecretsTakeDockersForms(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("TOKEN", "variable")
	testenv.Must(t, os.WriteFile("a,b", []byte("file"), 0o600))
	testenv.Must(t, os.WriteFile("plain", []byte("file"), 0o600))
	for flag, want := range map[string]string{
		"id=x,env=TOKEN": "variable", "id=TOKEN": "variable", "type=env,id=x,src=TOKEN": "variable",
		`id=x,"src=a,b"`: "file", "id=plain": "file", "id=TOKEN,source=plain": "file",
	} {
		_, value, err := readBuildSecret(flag)
		testenv.Must(t, err)
		testenv.Equal(t, flag, string(value), want)
	}
	for _, flag := range []string{"hunter2", "id=x,value=hunter2", "id=x,env=UNSET", "id=x,src=absent"} {
		if _, err := buildSecrets([]string{flag}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %v", flag, err)
		}
	}
}
