package bytesize_test

import (
	"testing"

	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestSizesReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{"512M": "512 MiB", "2GiB": "2 GiB", "1.5 gb": "1.5 GiB", "4Gi": "4 GiB", "1024B": "1 KiB", "7 B": "7 B", "0": "0"} {
		var size bytesize.Size
		testenv.Must(t, size.Set(text))
		testenv.Equal(t, text, size.String(), want)
	}
	for _, text := range []string{"", "-1G", "1e9", "2 gigs", "1,5G", "99999999T"} {
		testenv.Fails(t, new(bytesize.Size).Set(text), nil, text)
	}
}

func TestABareNumberIsAskedForItsUnit(t *testing.T) {
	for _, text := range []string{"1", "512", "0.5", "2147483648"} {
		testenv.Fails(t, new(bytesize.Size).Set(" "+text+" "), bytesize.ErrNoUnit, text+" needs a unit", text+"MiB", text+"B for bytes")
	}
}
