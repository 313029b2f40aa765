// Command warren runs a node, and is a client of one.
package main

import (
	"os"

	"github.com/warren-sandbox/warren/cli"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/worker"
)

func main() {
	// A node starts this program again for these two jobs, and the calls then never return.
	worker.Serve()
	vmm.ServeSentinel()
	os.Exit(cli.Execute(cli.NewRoot()))
}
