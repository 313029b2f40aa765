package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/vmm"
)

// stockSnapshot has a hypervisor save all of its machine in its own way, into its
// directory, and returns the time from the pause to the end of that. Nothing is
// synced, as nothing is in a fork. The machine is left paused.
func stockSnapshot(ctx context.Context, driver, dir string) (time.Duration, error) {
	if driver == drivers.QEMU {
		return migrateToFile(ctx, dir)
	}
	// The disk belongs to the hypervisor's user, and the directory to root.
	info, err := os.Stat(filepath.Join(dir, vmm.DiskFile))
	if err != nil {
		return 0, err
	}
	stock := filepath.Join(dir, "stock")
	if err := os.Mkdir(stock, 0o700); err != nil {
		return 0, err
	}
	if err := os.Chown(stock, int(info.Sys().(*syscall.Stat_t).Uid), -1); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := callHypervisor(ctx, dir, "vm.pause", ""); err != nil {
		return 0, err
	}
	err = callHypervisor(ctx, dir, "vm.snapshot", `{"destination_url":"file://stock"}`)
	return time.Since(began), err
}

// callHypervisor makes a request of the Cloud Hypervisor that runs in dir.
func callHypervisor(ctx context.Context, dir, call, body string) error {
	dial := func(context.Context, string, string) (net.Conn, error) { return vmm.Dir(dir).Await(ctx, "api.sock") }
	api := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: dial}}
	req, _ := http.NewRequestWithContext(ctx, http.MethodPut, "http://localhost/api/v1/"+call, strings.NewReader(body))
	resp, err := api.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, _ := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusNoContent {
		return fmt.Errorf("%s: %s", call, answer)
	}
	return nil
}

// migrateToFile hands QEMU a file, and has it migrate there with no limit on its speed.
func migrateToFile(ctx context.Context, dir string) (time.Duration, error) {
	file, err := os.Create(filepath.Join(dir, "stock"))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	conn, err := vmm.Dir(dir).Connect(ctx, "qmp.sock")
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	monitor := qmp{conn: conn.(*net.UnixConn), in: json.NewDecoder(conn)}
	var greeting json.RawMessage
	if err := monitor.in.Decode(&greeting); err != nil {
		return 0, err
	}
	if _, err := monitor.run("qmp_capabilities", "", nil); err != nil {
		return 0, err
	}
	if _, err := monitor.run("getfd", `"fdname":"stock"`, syscall.UnixRights(int(file.Fd()))); err != nil {
		return 0, err
	}
	if _, err := monitor.run("migrate-set-parameters", `"max-bandwidth":1099511627776`, nil); err != nil {
		return 0, err
	}
	began := time.Now()
	if _, err := monitor.run("stop", "", nil); err != nil {
		return 0, err
	}
	if _, err := monitor.run("migrate", `"uri":"fd:stock"`, nil); err != nil {
		return 0, err
	}
	for {
		status, err := monitor.run("query-migrate", "", nil)
		switch {
		case err != nil:
			return 0, err
		case status == "failed":
			return 0, errors.New("the migration failed")
		case status == "completed":
			return time.Since(began), nil
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// qmp is a connection to QEMU's monitor.
type qmp struct {
	conn *net.UnixConn
	in   *json.Decoder
}

// run sends a command, with any file descriptors in rights, and returns the status in its answer. It skips events.
func (q qmp) run(command, arguments string, rights []byte) (status string, err error) {
	request := fmt.Appendf(nil, `{"execute":%q,"arguments":{%s}}`, command, arguments)
	if _, _, err := q.conn.WriteMsgUnix(request, rights, nil); err != nil {
		return "", err
	}
	for {
		var answer struct {
			Return, Error *struct{ Status, Desc string }
		}
		err := q.in.Decode(&answer)
		switch {
		case err != nil:
			return "", err
		case answer.Return != nil:
			return answer.Return.Status, nil
		case answer.Error != nil:
			return "", errors.New(command + ": " + answer.Error.Desc)
		}
	}
}
