package wire

// Stall is why a guest can't be reached although it has lost nothing, and may answer
// again. It comes from the host's end of a connection, and never from a guest.
type Stall struct {
	// Class is one of Warren's error classes.
	Class error
	// Reason is written for the sandbox's owner.
	Reason string
}

func (s *Stall) Error() string { return s.Reason }

// Unwrap returns the class.
func (s *Stall) Unwrap() error { return s.Class }
