// Package fault names the points between two steps of a node's work, so that a test can
// hold the work there, crash the node there, or make the next step fail.
package fault

// Hook is called at each fault point, with the point's name. It may block. Its error
// makes the work fail, at the points where it can. A nil Hook does nothing.
type Hook func(point string) error

// Check passes a point at which the work can fail, and returns the error that it must fail with.
func (h Hook) Check(point string) error {
	if h == nil {
		return nil
	}
	return h(point)
}

// Pass passes a point at which nothing can fail, such as the one just after a commit.
func (h Hook) Pass(point string) {
	_ = h.Check(point)
}
