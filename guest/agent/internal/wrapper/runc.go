package wrapper

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/agent/internal/system"
	"github.com/warren-sandbox/warren/guest/agent/internal/workload"
	"github.com/warren-sandbox/warren/guest/wire"
)

// maxFileBytes bounds what is read of a container's file.
const maxFileBytes = 4 << 20

// object is part of an OCI runtime configuration. As a map, it keeps the fields that this package doesn't know.
type object = map[string]any

// runc puts each container in the workload's cgroup, and has it trust the node's CAs.
// Docker and BuildKit call it with a bundle for a new container, and with a process for one that runs.
func runc(args []string) (int, error) {
	var err error
	if bundle := flagValue(args, "--bundle"); bundle != "" {
		err = editJSON(filepath.Join(bundle, "config.json"), func(config object) error { return prepare(config, bundle) })
	} else if process := flagValue(args, "--process"); process != "" && hasTrust(args) {
		err = editJSON(process, addTrustVariables)
	}
	if err != nil {
		return 0, fmt.Errorf("prepare the container: %w", err)
	}
	return 0, syscall.Exec(wire.ToolsLibexec+"/runc", args, os.Environ())
}

// hasTrust reports whether the running container that args name has the mount of [addTrust].
func hasTrust(args []string) bool {
	text, _ := os.ReadFile(filepath.Join(cmp.Or(flagValue(args, "--root"), "/run/runc"), args[len(args)-1], "state.json"))
	var state struct{ Config object }
	_ = json.Unmarshal(text, &state)
	mounts, _ := state.Config["mounts"].([]any)
	return mountAt(mounts, system.ContainerTrustDir) != nil
}

func flagValue(args []string, name string) string {
	i := slices.Index(args, name)
	if i < 0 || i == len(args)-1 {
		return ""
	}
	return args[i+1]
}

func editJSON(path string, edit func(object) error) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	// Limits and seccomp's masks have more digits than a float keeps.
	decoder.UseNumber()
	document := object{}
	if err := decoder.Decode(&document); err != nil {
		return err
	}
	if err := edit(document); err != nil {
		return err
	}
	data, err = json.Marshal(document)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

func prepare(config object, bundle string) error {
	if err := joinWorkload(config); err != nil {
		return err
	}
	if !system.HasCAs() {
		return nil
	}
	return addTrust(config, bundle)
}

// joinWorkload keeps the container from starving the agent. A relative cgroup is already under its starter's.
func joinWorkload(config object) error {
	linux, _ := config["linux"].(object)
	path, _ := linux["cgroupsPath"].(string)
	if !filepath.IsAbs(path) || workload.Holds(path) {
		return nil
	}
	parent, err := workload.ForContainers(system.CgroupDir)
	linux["cgroupsPath"] = parent + path
	return err
}

func addTrust(config object, bundle string) error {
	mounts, _ := config["mounts"].([]any)
	process, _ := config["process"].(object)
	if process == nil || !hasOwnDev(mounts) || mountAt(mounts, system.ContainerTrustDir) != nil {
		return nil
	}
	bundle, err := filepath.Abs(bundle)
	if err != nil {
		return err
	}
	root, _ := config["root"].(object)
	rootDir, _ := root["path"].(string)
	if !filepath.IsAbs(rootDir) {
		rootDir = filepath.Join(bundle, rootDir)
	}
	dir := filepath.Join(bundle, "warren-trust")
	if err := system.WriteContainerTrust(dir, func(path string) []byte { return readIn(locate(rootDir, mounts, path)) }); err != nil {
		return err
	}
	config["mounts"] = append(mounts, object{
		"destination": system.ContainerTrustDir, "type": "bind", "source": dir, "options": []string{"rbind", "ro"},
	})
	return addTrustVariables(process)
}

func mountAt(mounts []any, path string) object {
	for _, each := range mounts {
		mount, _ := each.(object)
		if mount["destination"] == path {
			return mount
		}
	}
	return nil
}

// hasOwnDev reports whether a mount under /dev would change neither the container's files nor the guest's mounts.
func hasOwnDev(mounts []any) bool {
	dev := mountAt(mounts, "/dev")
	options, _ := dev["options"].([]any)
	return dev != nil && !slices.Contains(options, "shared") && !slices.Contains(options, "rshared")
}

// locate returns the guest's directory that holds a container's file, and its path there.
func locate(root string, mounts []any, path string) (dir, name string) {
	for at := path; at != "/"; at = filepath.Dir(at) {
		source, _ := mountAt(mounts, at)["source"].(string)
		if filepath.IsAbs(source) {
			return "/", source + strings.TrimPrefix(path, at)
		}
	}
	return root, path
}

func addTrustVariables(process object) error {
	var env []string
	variables, _ := process["env"].([]any)
	for _, each := range variables {
		variable, _ := each.(string)
		env = append(env, variable)
	}
	process["env"] = system.WithContainerTrust(env)
	return nil
}

// readIn returns a regular file as a container with that root sees it, or nil.
func readIn(root, path string) []byte {
	dir, err := os.Open(root)
	if err != nil {
		return nil
	}
	defer dir.Close()
	how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT}
	fd, err := unix.Openat2(int(dir.Fd()), path, &how)
	if err != nil {
		return nil
	}
	f := os.NewFile(uintptr(fd), path)
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(f, maxFileBytes))
	return data
}
