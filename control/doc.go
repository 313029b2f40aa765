// Package control holds Warren's operations, and decides who may do them. Every dialect of the API calls it.
//
// Each resource has a small service, such as [Keys], [Snapshots] or [Lifecycle], in a file named for it. A service holds
// only the parts that it uses, and declares what it needs of the node as an interface of its own. [New] joins them,
// in an order in which each uses only those before it.
//
// It is implementation, and no part of Warren's Go API.
package control
