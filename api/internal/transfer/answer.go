package transfer

import (
	"io"
	"net/http"
)

// Stream passes a guest's lines of JSON on as they come. After an error the reply is not whole, and must be aborted.
func Stream(w Writer, contentType string, lines io.Reader) error {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(http.StatusOK)
	w.Flush()
	_, err := io.Copy(flushing{w}, lines)
	return err
}

type flushing struct{ w Writer }

func (f flushing) Write(p []byte) (int, error) {
	defer f.w.Flush()
	return f.w.Write(p)
}
