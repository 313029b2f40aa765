package cpuid

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// savedLeaf is an entry of common_cpuid in Cloud Hypervisor's state.json.
type savedLeaf map[string]uint32

func TestTheWordsAgreeWithCloudHypervisor(t *testing.T) {
	if testenv.VMM() != "cloud-hypervisor" {
		t.Skip("needs KVM and Cloud Hypervisor; run `sudo make test-lab-releases`")
	}
	offered, err := Host()
	testenv.Must(t, err)
	dir := t.TempDir()
	leaves := saveMachine(t, dir)

	t.Run("on what a machine is given", func(t *testing.T) {
		got := offered[len(offered)-len(registers):]
		testenv.Equal(t, "registers", strings.Join(got, " "), strings.Join(savedWords(leaves), " "))
	})

	t.Run("on which machines are refused", func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		testenv.Equal(t, "refusal of the host's own machine", refusesCPUID(t, dir, leaves), false)
		for _, leaf := range leaves {
			if !slices.Contains([]uint32{1, 7, 0x4000_0000, 0x4000_0001, 0x8000_0001, 0x8000_0008}, leaf["function"]) {
				continue
			}
			for _, c := range []column{eax, ebx, ecx, edx} {
				own := leaf[c.String()]
				for _, value := range []uint32{own | random.Uint32(), own & random.Uint32()} {
					leaf[c.String()] = value
					lacking, refused := Lacks(offered, savedWords(leaves)), refusesCPUID(t, dir, leaves)
					comparedFromV54 := leaf["function"] == 7 && leaf["index"] > 0 && c != eax
					// Too narrow an address fails a restore later than this comparison.
					addressWidth := leaf["function"] == 0x8000_0008 && c == eax
					if refused && lacking == "" || !refused && lacking != "" && !comparedFromV54 && !addressWidth {
						t.Errorf("with %v, the host lacks %q, and Cloud Hypervisor's refusal is %t", leaf, lacking, refused)
					}
				}
				leaf[c.String()] = own
			}
		}
	})
}

// savedWords takes the values as they are, with no bit forced or hidden.
func savedWords(leaves []savedLeaf) (words []string) {
	for _, r := range registers {
		var value uint32
		for _, leaf := range leaves {
			if leaf["function"] == r.leaf && leaf["index"] == r.subleaf {
				value = leaf[r.column.String()]
			}
		}
		if r.leaf == 0x8000_0008 {
			// Only the first byte is the width of physical addresses.
			value &= 0xff
		}
		words = append(words, r.word(value))
	}
	return words
}

// saveMachine boots a kernel, takes a snapshot of it in dir, and returns the CPUID in that.
func saveMachine(t *testing.T, dir string) []savedLeaf {
	a, err := assets.Load(testenv.Assets(t))
	testenv.Must(t, err)
	put, stop := startHypervisor(t)
	defer stop()
	config := fmt.Sprintf(`{"payload": {"kernel": %q}, "cpus": {"boot_vcpus": 1, "max_vcpus": 1, "nested": false},
		"memory": {"size": %d}, "console": {"mode": "Off"}}`, a.Kernel, 128<<20)
	testenv.Equal(t, "create", put("vm.create", config), "")
	testenv.Equal(t, "boot", put("vm.boot", ""), "")
	testenv.Equal(t, "pause", put("vm.pause", ""), "")
	testenv.Equal(t, "snapshot", put("vm.snapshot", fmt.Sprintf(`{"destination_url": "file://%s"}`, dir)), "")

	var state struct {
		Data struct{ State string } `json:"snapshot_data"`
	}
	var machine struct {
		Leaves []savedLeaf `json:"common_cpuid"`
	}
	data, err := os.ReadFile(filepath.Join(dir, "state.json"))
	testenv.Must(t, err)
	testenv.Must(t, json.Unmarshal(data, &state))
	testenv.Must(t, json.Unmarshal([]byte(state.Data.State), &machine))
	return machine.Leaves
}

// refusesCPUID restores a state that has nothing but the leaves. It fails in any case, but CPUID is compared first.
func refusesCPUID(t *testing.T, dir string, leaves []savedLeaf) bool {
	machine, err := json.Marshal(map[string]any{"common_cpuid": leaves})
	testenv.Must(t, err)
	state := fmt.Sprintf(`{"snapshots": {"memory-manager": {"snapshots": {}}}, "snapshot_data": {"state": %q}}`, machine)
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "state.json"), []byte(state), 0o600))
	put, stop := startHypervisor(t)
	defer stop()
	complaint := put("vm.restore", fmt.Sprintf(`{"source_url": "file://%s"}`, dir))
	return strings.Contains(complaint, "CPUID compatibility")
}

// startHypervisor returns a function that calls a new Cloud Hypervisor, and returns its complaint if it has one.
func startHypervisor(t *testing.T) (put func(operation, body string) string, stop func()) {
	dir, err := os.MkdirTemp("", "cpuid")
	testenv.Must(t, err)
	socket := filepath.Join(dir, "api")
	cmd := exec.CommandContext(t.Context(), "cloud-hypervisor", "--api-socket", socket)
	testenv.Must(t, cmd.Start())
	var conn net.Conn
	testenv.Eventually(t, "the hypervisor listens", func() bool {
		conn, err = net.Dial("unix", socket)
		return err == nil
	})
	client := http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}}

	put = func(operation, body string) string {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://localhost/api/v1/"+operation, strings.NewReader(body))
		testenv.Must(t, err)
		response, err := client.Do(request)
		testenv.Must(t, err)
		defer response.Body.Close()
		complaint, err := io.ReadAll(response.Body)
		testenv.Must(t, err)
		return string(complaint)
	}
	stop = func() {
		_ = conn.Close()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		testenv.Must(t, os.RemoveAll(dir))
	}
	return put, stop
}
