package egress

// masking is what a link keeps from one request to the next, to mask their answers.
type masking struct{}
