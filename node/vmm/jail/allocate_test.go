package jail

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/osthread"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestTheFilterBoundsSpaceThatIsTakenWithoutWriting(t *testing.T) {
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	testenv.Must(t, err)
	defer f.Close()
	fd := int(f.Fd())
	const punch, zero = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE, unix.FALLOC_FL_ZERO_RANGE | unix.FALLOC_FL_KEEP_SIZE
	const ioctlReserve = 0x4030582a

	var got []error
	testenv.Must(t, osthread.Disposable(func() error {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
		if err := applySeccomp(Descriptors{}); err != nil {
			return err
		}
		_, otherIoctl := unix.IoctlGetInt(fd, unix.TIOCINQ)
		got = []error{
			unix.Fallocate(fd, 0, 0, MaxAllocation), unix.Fallocate(fd, punch, 0, 1<<33), otherIoctl,
			unix.Fallocate(fd, 0, 0, MaxAllocation+1), unix.Fallocate(fd, zero, 0, 2*MaxAllocation), unix.Fallocate(fd, zero, -1, 1<<32),
			unix.IoctlSetInt(fd, ioctlReserve, 0),
		}
		return nil
	}))
	refused := unix.EOPNOTSUPP
	testenv.Equal(t, "the results", got, []error{nil, nil, nil, refused, refused, refused, refused})
}
