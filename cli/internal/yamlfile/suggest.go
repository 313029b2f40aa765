package yamlfile

import "strings"

// Nearest returns the known key that a mistyped one most likely stands for, or "".
func Nearest(key string, known []string) string {
	bare := strings.NewReplacer("-", "", "_", "", ".", "", " ", "").Replace
	key = bare(strings.ToLower(key))
	if len(key) < 2 || len(key) > 64 {
		return ""
	}
	best := ""
	least := 3
	for _, name := range known {
		d := distance(key, bare(name))
		if strings.Contains(bare(name), key) || strings.Contains(key, bare(name)) {
			d = min(d, 2)
		}
		if d < least {
			best = name
			least = d
		}
	}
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
