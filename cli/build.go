package cli

import (
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

// buildFlags are those of `warren build`.
type buildFlags struct {
	spec                  warren.BuildSpec
	name, file            string
	args, secrets, labels []string
	fresh                 bool
}

func buildCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "build -t NAME[:TAG] DIR", Short: "Build a Dockerfile, and make a snapshot of its image", Args: arguments(1, 1),
		Long: `Build a Dockerfile with BuildKit, in a sandbox, and make a snapshot of its image.
DIR is the context, and is sent without what its .dockerignore excludes.

Steps that haven't changed since your earlier builds are reused. If the build
fails or is interrupted, there is no new snapshot.`,
		Example: "  warren build -t app .\n  warren build -f docker/Dockerfile --build-arg VERSION=2 --target test -t app:v2 .\n" +
			"  warren build --secret id=npmrc,src=$HOME/.npmrc -t app .",
	}
	var f buildFlags
	flags := cmd.Flags()
	flags.StringVarP(&f.name, "tag", "t", "", "the snapshot's `name[:tag]`")
	flags.StringVarP(&f.file, "file", "f", "", "the Dockerfile's `path`, or - for stdin (default: DIR/Dockerfile)")
	flags.StringArrayVar(&f.args, "build-arg", nil, "set an ARG: `NAME=VALUE`, or NAME for your variable of that name (repeatable)")
	flags.StringVar(&f.spec.Dockerfile.Target, "target", "", "build this `stage`, and not the last")
	flags.StringArrayVar(&f.secrets, "secret", nil, "give RUN --mount=type=secret a value: `id=ID,src=FILE` or id=ID,env=NAME (repeatable)")
	flags.BoolVar(&f.fresh, "no-cache", false, "run every step again")
	flags.BoolVar(&f.spec.Pull, "pull", false, "look for newer base images, even if nothing else has changed")
	flags.StringVar(&f.spec.Description, "description", "", "say what it is for")
	flags.StringArrayVarP(&f.labels, "label", "l", nil, "add a label: `KEY=VALUE` (repeatable)")
	flags.BoolVar(&f.spec.Shared, "shared", false, "let every user start sandboxes from it")
	flags.BoolVar(&f.spec.Throwaway, "throwaway", false, "copy it only to the nodes that use it")
	flags.Var((*bytesize.Size)(&f.spec.FSCapacityBytes), "disk",
		"the default, and least, writable disk of its sandboxes (default: the node's setting)")
	flags.IntVar(&f.spec.Builder.VCPUs, "builder-vcpus", 0, "the builder's processors (default: the node's setting)")
	flags.Var((*bytesize.Size)(&f.spec.Builder.MemBytes), "builder-memory", "the builder's memory (default: the node's setting)")
	flags.Var((*bytesize.Size)(&f.spec.Builder.FSCapacityBytes), "builder-disk",
		"the builder's disk, which holds its cache too (default: the node's setting)")
	_ = cmd.MarkFlagRequired("tag")
	network := withNetworkFlags(cmd)
	_ = flags.MarkHidden("approvals")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		spec, err := f.describe(cmd, args[0])
		if err != nil {
			return err
		}
		spec.ProxyConfig, err = network.applyTo(nil)
		if err != nil {
			return err
		}
		s, err := c.Build(ctx, spec, client.BuildOptions{Files: os.DirFS("."), Log: cmd.ErrOrStderr(), Fresh: f.fresh})
		if err := network.report(warren.Sandbox{}, err); err != nil {
			return err
		}
		return out.value(s, snapshotRef(s))
	})
	return cmd
}

func (f *buildFlags) describe(cmd *cobra.Command, dir string) (_ warren.BuildSpec, err error) {
	spec := f.spec
	spec.Name, spec.Tag, _ = strings.Cut(f.name, ":")
	spec.Labels = labels(f.labels)
	spec.Dockerfile.Args = buildArgs(f.args)
	spec.Dockerfile.Secrets, err = buildSecrets(f.secrets)
	if err != nil {
		return spec, err
	}
	spec.Dockerfile.Context = filepath.ToSlash(dir)
	if f.file != "-" {
		spec.Dockerfile.Source = filepath.ToSlash(f.file)
		return spec, nil
	}
	text, err := io.ReadAll(cmd.InOrStdin())
	if err == nil && len(text) == 0 {
		err = errors.New("the Dockerfile on stdin is empty")
	}
	spec.Dockerfile.Content = string(text)
	return spec, err
}

// buildArgs leaves out, as Docker does, a bare name that is not set here.
func buildArgs(given []string) map[string]string {
	args := map[string]string{}
	for _, arg := range given {
		name, value, set := strings.Cut(arg, "=")
		if !set {
			value, set = os.LookupEnv(name)
		}
		if set {
			args[name] = value
		}
	}
	return args
}

func buildSecrets(given []string) (map[string][]byte, error) {
	secrets := map[string][]byte{}
	for _, flag := range given {
		id, value, err := readBuildSecret(flag)
		if err != nil {
			return nil, fmt.Errorf("--secret %s: %w", id, err)
		}
		secrets[id] = value
	}
	return secrets, nil
}

// readBuildSecret takes the forms that Docker does. With only an id, it reads the variable of that name, or else the file.
func readBuildSecret(flag string) (id string, value []byte, err error) {
	// The flag is never quoted back, in case it holds a value by mistake.
	errForm := errors.New("give id=ID,src=FILE or id=ID,env=NAME")
	pairs, err := csv.NewReader(strings.NewReader(flag)).Read()
	if err != nil {
		return "", nil, errForm
	}
	fields := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		switch key {
		case "id", "type", "src", "source", "env":
			fields[key] = value
		default:
			return fields["id"], nil, errForm
		}
	}
	id = fields["id"]
	if id == "" {
		return "", nil, errForm
	}
	source := cmp.Or(fields["src"], fields["source"])
	_, idIsSet := os.LookupEnv(id)
	fromVariable := fields["env"] != "" || fields["type"] == "env" || fields["type"] == "" && source == "" && idIsSet
	if !fromVariable {
		value, err = os.ReadFile(cmp.Or(source, id))
		return id, value, err
	}
	name := cmp.Or(fields["env"], source, id)
	text, set := os.LookupEnv(name)
	if !set {
		return id, nil, fmt.Errorf("the variable %s is not set", name)
	}
	return id, []byte(text), nil
}
