package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
)

// output prints a command's result, for people or with --json.
type output struct {
	cmd  *cobra.Command
	json bool
}

func withOutput(cmd *cobra.Command) *output {
	out := &output{cmd: cmd}
	cmd.Flags().BoolVar(&out.json, "json", false, "print JSON")
	return out
}

// value prints v as JSON, or else the text. Neither can steer a terminal.
func (o *output) value(v any, text string) error {
	if o.json {
		return PrintJSON(o.cmd.OutOrStdout(), v)
	}
	_, err := fmt.Fprintln(o.cmd.OutOrStdout(), printable(text, '\n', '\t'))
	return err
}

// PrintJSON writes v as indented JSON that can't steer a terminal.
func PrintJSON(w io.Writer, v any) error {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	_, err := io.WriteString(w, printableJSON(encoded.String()))
	return err
}

// table prints items under a header whose columns are separated by tabs.
func table[T any](o *output, items []T, header string, row func(T) []any) error {
	return o.value(append([]T{}, items...), tabulate(items, header, row))
}

// tabulate keeps each cell to its own row and column, whatever it holds.
func tabulate[T any](items []T, header string, row func(T) []any) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprint(w, header)
	for _, item := range items {
		var cells []string
		for _, cell := range row(item) {
			cells = append(cells, printable(fmt.Sprint(cell)))
		}
		_, _ = fmt.Fprint(w, "\n", strings.Join(cells, "\t"))
	}
	_ = w.Flush()
	return text.String()
}

// age says roughly how long ago t was.
func age(t time.Time) string {
	d := max(time.Since(t), 0)
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", int(d.Seconds()))
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", int(d.Minutes()))
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", int(d.Hours()))
	default:
		return fmt.Sprintf("%dd", int(d.Hours()/24))
	}
}

// ago is [age] for a time that may be zero.
func ago(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return age(t) + " ago"
}
