package warren

import "maps"

// RunConfig says who runs a command, where, and with what environment. It comes
// in layers: the image's, the snapshot's, the sandbox's and the command's.
type RunConfig struct {
	// User is a name or uid, with an optional ":group". Empty means root.
	User string `json:"user,omitempty"`
	// WorkDir is an absolute path. Empty means "/".
	WorkDir string            `json:"work_dir,omitempty"`
	EnvVars map[string]string `json:"env_vars,omitempty"`
}

// With returns c with a higher layer laid over it: a user or directory replaces
// c's, and variables merge. It changes neither.
func (c RunConfig) With(over RunConfig) RunConfig {
	if over.User != "" {
		c.User = over.User
	}
	if over.WorkDir != "" {
		c.WorkDir = over.WorkDir
	}
	env := make(map[string]string, len(c.EnvVars)+len(over.EnvVars))
	maps.Copy(env, c.EnvVars)
	maps.Copy(env, over.EnvVars)
	c.EnvVars = env
	return c
}
