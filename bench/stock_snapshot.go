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
	info, err := os.Stat(dir)
	if err != nil {
		return 0, err
	}
	stock := filepath.Join(dir, "stock")
	if err := errors.Join(os.Mkdir(stock, 0o700), os.Chown(stock, int(info.Sys().(*syscall.Stat_t).Uid), -1)); err != nil {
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
	api := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return vmm.Dir(dir).Await(ctx, "api.sock")
	}}}
	req, _ := http.NewRequestWithContext(ctx, http.MethodPut, "http://localhost/api/v1/"+call, strings.NewReader(body))
	resp, err := api.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if answer, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusNoContent {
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
	in := json.NewDecoder(conn)
	err = in.Decode(new(json.RawMessage))
	run := func(command, arguments string, rights []byte) (status string) {
		if err == nil {
			_, _, err = conn.(*net.UnixConn).WriteMsgUnix(fmt.Appendf(nil, `{"execute":%q,"arguments":{%s}}`, command, arguments), rights, nil)
		}
		for err == nil {
			var answer struct {
				Return, Error *struct{ Status, Desc string }
			}
			if err = in.Decode(&answer); answer.Return != nil {
				return answer.Return.Status
			} else if answer.Error != nil {
				err = errors.New(command + ": " + answer.Error.Desc)
			}
		}
		return ""
	}
	run("qmp_capabilities", "", nil)
	run("getfd", `"fdname":"stock"`, syscall.UnixRights(int(file.Fd())))
	run("migrate-set-parameters", `"max-bandwidth":1099511627776`, nil)
	began := time.Now()
	run("stop", "", nil)
	run("migrate", `"uri":"fd:stock"`, nil)
	for status := ""; err == nil && status != "completed"; time.Sleep(5 * time.Millisecond) {
		if status = run("query-migrate", "", nil); status == "failed" {
			err = errors.New("the migration failed")
		}
	}
	return time.Since(began), err
}
