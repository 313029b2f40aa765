package wire

// The tools disk holds the programs and kernel modules that Warren brings into a guest. These are its places there.
const (
	// ToolsDir is where it is mounted.
	ToolsDir = "/.warren"
	// ToolsBin has the programs that people run, and ToolsLibexec those that only other programs do.
	ToolsBin     = ToolsDir + "/bin"
	ToolsLibexec = ToolsDir + "/libexec"
	// ToolsLib has the libraries of them all, so that they need none of the image's.
	ToolsLib = ToolsDir + "/lib"
	// ToolsXtables has the extensions of iptables.
	ToolsXtables = ToolsLib + "/xtables"
	// ToolsModules has a directory for the kernel's release, as /lib/modules does.
	ToolsModules = ToolsLib + "/modules"
	// ToolsGit has Git and its helpers, which only mounts use.
	ToolsGit   = ToolsLibexec + "/git-core"
	GitPath    = ToolsGit + "/git"
	RclonePath = ToolsLibexec + "/rclone"
)

// AgentPath is the agent's own program. Under the name of one of the wrappers below, it
// prepares the way for the program of that name, and then runs that.
const AgentPath = "/dev/warren/agent"

// The names of the wrappers. Tools disks and writable disks hold links with these names.
const (
	WrapDocker       = "docker"
	WrapDockerd      = "dockerd"
	WrapRunc         = "runc"
	WrapBuildKitRunc = "buildkit-runc"
	WrapSwapon       = "swapon"
	WrapSwapoff      = "swapoff"
)
