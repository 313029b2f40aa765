// Command warren-bench measures Warren. `warren bench` runs it.
package main

import (
	"os"

	"github.com/warren-sandbox/warren/bench"
	"github.com/warren-sandbox/warren/cli"
	"github.com/warren-sandbox/warren/cli/benchmark"
)

func main() {
	// The benchmark starts this program again as its proxy, and the call then never returns.
	bench.Serve()
	os.Exit(cli.Execute(benchmark.NewRoot()))
}
