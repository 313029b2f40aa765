// Package e2e tests Warren as its users meet it: the built programs, real
// machines, a real registry and the official SDKs. `sudo make test` runs it.
package e2e
