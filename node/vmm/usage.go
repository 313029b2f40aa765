package vmm

import "github.com/warren-sandbox/warren/node/vmm/jail"

// Usage says what the machine takes of the host. Any goroutine may call it, and it fails once the machine is gone.
func (m *Machine) Usage() (jail.Usage, error) { return m.process.Usage(m.record.Cgroup) }
