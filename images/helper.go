package images

import (
	"bytes"
	"context"
	"encoding/json"
	"os/exec"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
)

const (
	// helperPrefix begins the name of each of Docker's credential helpers.
	helperPrefix = "docker-credential-"
	// identityToken is the user name with which a helper marks its secret as an identity token.
	identityToken = "<token>"
	// noCredentials is what a helper prints if it has no login for a registry.
	noCredentials = "credentials not found in native keychain"
)

// helperFor returns the program that has the login for a pull, or "" if the pull has its own or its registry has no helper.
func (r *registries) helperFor(host string, login *Credentials) string {
	if login != nil && login.Username != "" {
		return ""
	}
	return r.helpers[strings.ToLower(host)]
}

// askHelper returns a registry's login, in the form that containerd takes.
func askHelper(ctx context.Context, program, host string) (username, secret string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, stall)
	defer cancel()
	// Docker keeps its hub's login under the address of that registry's first API.
	if host == hubHost() {
		host = "https://index." + host + "/v1/"
	}
	cmd := exec.CommandContext(ctx, program, "get")
	cmd.Stdin = strings.NewReader(host)
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil && string(bytes.TrimSpace(out)) == noCredentials {
		return "", "", nil
	}
	// What it prints is the operator's, and this error goes to a user.
	if err != nil {
		return "", "", warren.Errorf(warren.ErrUnavailable,
			"the node's %s failed (%v); its operator can see why with: echo %s | %[1]s get", program, err, host)
	}
	var login struct{ Username, Secret string }
	if json.Unmarshal(out, &login) != nil {
		return "", "", warren.Errorf(warren.ErrUnavailable, "the node's %s printed something other than a login in JSON", program)
	}
	if login.Username == identityToken {
		return "", login.Secret, nil
	}
	return login.Username, login.Secret, nil
}
