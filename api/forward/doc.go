// Package forward lets any node of a cluster answer any request, in any dialect of the API.
//
// A dialect passes each request through [Barrier], so that this node's catalog shows what the client may already know.
// It then hands a request that needs a sandbox's machine or files to [Relay.ToOwner]. Both return errors for the
// dialect to write in its own format.
//
// It is implementation, and no part of Warren's Go API.
package forward
