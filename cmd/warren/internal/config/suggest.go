package config

import (
	"strings"

	"github.com/spf13/pflag"
)

// nearest returns the flag that name most likely stands for, or "".
func nearest(flags *pflag.FlagSet, name string) string {
	bare := strings.NewReplacer("-", "", "_", "", ".", "", " ", "").Replace
	name = bare(strings.ToLower(name))
	best, least := "", 3
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden || commandLineOnly(f.Name) || len(name) < 2 || len(name) > 64 {
			return
		}
		d := distance(name, bare(f.Name))
		if strings.Contains(bare(f.Name), name) || strings.Contains(name, bare(f.Name)) {
			d = min(d, 2)
		}
		if d < least {
			best, least = f.Name, d
		}
	})
	return best
}

// distance counts the insertions, deletions and replacements that turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
