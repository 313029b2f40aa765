package mcp

import (
	"context"
	"math"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

func serviceTools() []tool {
	return []tool{define(about{
		name: "create_service_url", title: "Create a service URL", effect: runs,
		numbers: map[string]number{"port": {least: 1, most: math.MaxUint16}, "expires_in_seconds": {1, 24 * 3600, 3600}},
		description: "Get a link by which the user can open a web server that runs in a sandbox. " +
			"Start the server first; it may listen on localhost. " +
			"Whoever holds the link gets in, so give it only to the user. To test the server yourself, use curl in run_command.",
	}, Caller.createServiceURL)}
}

type serviceArgs struct {
	inSandbox
	Port    int `json:"port" jsonschema:"The port that the server listens on, inside the sandbox."`
	Seconds int `json:"expires_in_seconds,omitempty" jsonschema:"How long the link lasts."`
}

func (c Caller) createServiceURL(ctx context.Context, args serviceArgs) (result, error) {
	u, err := c.API.CreateServiceURL(ctx, args.Sandbox, client.ServiceSpec{
		Port:      args.Port,
		ExpiresIn: time.Duration(args.Seconds) * time.Second,
	})
	if err != nil {
		return nil, err
	}
	return sayf("For a browser: %s\nFor a program: %s with the header %s: %s\nBoth expire at %s.",
		u.BrowserURL, u.URL, warren.ServiceTokenHeader, u.Token, u.ExpiresAt.Format(time.RFC3339)), nil
}
