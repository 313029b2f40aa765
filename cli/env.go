package cli

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/e2b"
)

var plainWord = regexp.MustCompile(`^[\w./:@%+=-]+$`)

func envCommand() *cobra.Command {
	return &cobra.Command{
		Use: "env", Short: "Print the variables that point LangSmith's and E2B's SDKs at the node", Args: arguments(0, 0),
		Long: `Print the variables that point LangSmith's and E2B's SDKs at the node, with the
key that this command line uses. To set them in a shell:

  eval "$(sudo warren env)"`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := findNode(localDataDir())
			if err != nil {
				return err
			}
			printExports(cmd.OutOrStdout(), langSmithVariables(cfg.Endpoint, cfg.APIKey))
			printExports(cmd.OutOrStdout(), e2bVariables(cfg.Endpoint, cfg.APIKey))
			return nil
		},
	}
}

type variable struct{ name, value string }

func langSmithVariables(endpoint, key string) []variable {
	return []variable{{"LANGSMITH_ENDPOINT", endpoint}, {"LANGSMITH_API_KEY", key}}
}

func e2bVariables(endpoint, key string) []variable {
	url := endpoint + e2b.Prefix
	return []variable{{"E2B_API_URL", url}, {"E2B_SANDBOX_URL", url}, {"E2B_VOLUME_API_URL", url}, {"E2B_API_KEY", warren.KeyForE2B(key)}}
}

func printExports(w io.Writer, variables []variable) {
	for _, v := range variables {
		if !plainWord.MatchString(v.value) {
			v.value = "'" + strings.ReplaceAll(v.value, "'", `'\''`) + "'"
		}
		_, _ = fmt.Fprintf(w, "export %s=%s\n", v.name, v.value)
	}
}
