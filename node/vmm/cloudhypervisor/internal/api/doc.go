// Package api is a client of Cloud Hypervisor's HTTP API, generated from the API
// description that its authors publish under the Apache License 2.0.
//
// To generate it again, set CLOUD_HYPERVISOR_OPENAPI to the path of that release's
// vmm/src/api/openapi/cloud-hypervisor.yaml, and run `go generate` here.
package api

//go:generate go tool oapi-codegen -config codegen.yaml $CLOUD_HYPERVISOR_OPENAPI
