// Command warren-guest is the first process of every guest.
package main

import (
	"fmt"
	"os"

	"github.com/warren-sandbox/warren/guest/agent"
	"github.com/warren-sandbox/warren/guest/wire"
)

func main() {
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "warren-guest runs only as a guest's first process; `warren serve` puts it there")
		os.Exit(2)
	}
	fmt.Fprintln(os.Stderr, wire.FatalPrefix+agent.Run().Error())
	agent.PowerOff()
}
