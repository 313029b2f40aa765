package images

import (
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAPulledImagesRecordOfVersion1KeepsEveryField(t *testing.T) {
	r, err := readRecord("testdata/v1")
	testenv.Must(t, err)
	testenv.Keeps(t, "testdata/v1/"+recordFile, r)
}
