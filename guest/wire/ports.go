package wire

// Dial connects to a TCP port on the guest's loopback.
type Dial struct {
	Port uint16 `json:"port"`
}
