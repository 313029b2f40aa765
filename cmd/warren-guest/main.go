// Command warren-guest is the first process of every guest. Under another name, it wraps the guest's program of that name.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/guest/agent"
	"github.com/warren-sandbox/warren/guest/wire"
)

func main() {
	name := filepath.Base(os.Args[0])
	if wrapper := agent.Wrapper(name); wrapper != nil {
		code, err := wrapper(os.Args)
		if err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
			code = 1
		}
		os.Exit(code)
	}
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "warren-guest runs only as a guest's first process; `warren serve` puts it there")
		os.Exit(2)
	}
	fmt.Fprintln(os.Stderr, wire.FatalPrefix+agent.Run().Error())
	agent.PowerOff()
}
