package bytesize

import "testing"

func FuzzSize(f *testing.F) {
	for _, text := range []string{"512M", " 1.5 gb", "1023.99KiB", "0", "8191T", "-1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var size, again Size
		if size.Set(text) != nil {
			return
		}
		// The largest round up to one that is too large.
		if err := again.Set(size.String()); size < 0 || size < 1<<52 && (err != nil || max(again-size, size-again) > size/20+1) {
			t.Errorf("%q is %d, which is written %q and read back as %d", text, size, size, again)
		}
	})
}
