// Package bytesize reads and writes sizes as people type them.
package bytesize

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Size is a number of bytes. It serves as a flag's value.
type Size int64

const units = "KMGT"

var spelling = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([KMGT])(?:I?B|I)?|(B))?$`)

// ErrNoUnit is the error for a bare number, which could mean bytes, MiB or GiB.
var ErrNoUnit = errors.New("needs a unit")

// Set reads a size like 512M, 2GiB or 1.5 gb. Every unit is a power of 1024. Only zero needs none.
func (s *Size) Set(text string) error {
	parts := spelling.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if parts == nil {
		return fmt.Errorf("%q is not a size like 512MiB or 2GiB", text)
	}
	n, err := strconv.ParseFloat(parts[1], 64)
	if parts[2] == "" && parts[3] == "" && n != 0 {
		return fmt.Errorf("%s %w, as in %[1]sMiB or %[1]sGiB, or %[1]sB for bytes", parts[1], ErrNoUnit)
	}
	if parts[2] != "" {
		n = math.Ldexp(n, 10*(strings.Index(units, parts[2])+1))
	}
	if err != nil || n >= 1<<53 {
		return fmt.Errorf("%s is too large", text)
	}
	*s = Size(n)
	return nil
}

// String rounds to a tenth of the largest unit that fits.
func (s Size) String() string {
	for i := len(units); i > 0; i-- {
		if unit := Size(1) << (10 * i); s >= unit {
			return strings.TrimSuffix(fmt.Sprintf("%.1f", float64(s)/float64(unit)), ".0") + " " + units[i-1:i] + "iB"
		}
	}
	if s == 0 {
		return "0"
	}
	return fmt.Sprintf("%d B", s)
}

// Type names the value in help.
func (Size) Type() string { return "size" }
