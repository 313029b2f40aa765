// Package envd has the messages of E2B's RPCs. Their names and numbers are the protocol's.
package envd

//go:generate protoc --go_out=paths=source_relative:. process.proto filesystem.proto
