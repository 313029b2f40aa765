package e2e

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/testenv"
)

type doctorReport struct {
	Report, Version, Summary, Driver string
	Passed                           bool
	Host                             map[string]any
	Findings                         []struct{ Check, Status string }
	Steps                            []struct{ Name, Error string }
	NodeLog                          []string `json:"node_log"`
	Consoles                         map[string][]string
}

// readDoctorReport also returns the file's text.
func readDoctorReport(t *testing.T, path string) (doctorReport, string) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return decode[doctorReport](t, string(data)), string(data)
}

// outcome lists the steps, with a ! after one that failed.
func (r doctorReport) outcome() string {
	var names []string
	for _, step := range r.Steps {
		if step.Error != "" {
			step.Name += "!"
		}
		names = append(names, step.Name)
	}
	return strings.Join(names, " ")
}

func doctorArgs(t *testing.T, dataDir string, more ...string) []string {
	return append([]string{"doctor", "--full", "--vmm", testenv.VMM(), "--assets-dir", testenv.Assets(t), "--data-dir", dataDir}, more...)
}

// trialNode says where doctor's throw-away node is.
func trialNode(dataDir string) *nodeproc.Node {
	return &nodeproc.Node{Dir: filepath.Join(dataDir, "doctor-trial")}
}

// trialProcesses lists the trial's node, its disk guard and its hypervisors.
func trialProcesses(dataDir string) []string {
	n := trialNode(dataDir)
	found := hypervisors(n)
	lines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range lines {
		line, _ := os.ReadFile(path)
		if strings.Contains(string(line), n.DataDir()) {
			found = append(found, filepath.Dir(path))
		}
	}
	return found
}

func trialIsGone(t *testing.T, dataDir string) {
	t.Helper()
	n := trialNode(dataDir)
	testenv.Eventually(t, "the trial's processes have ended", func() bool { return len(trialProcesses(dataDir)) == 0 })
	testenv.Equal(t, "cgroups left", cgroups(n), nil)
	_, err := os.Stat(n.Dir)
	testenv.Fails(t, err, fs.ErrNotExist)
}

func TestDoctorFullRunsTheMainJobBesideANode(t *testing.T) {
	n := commonNode(t)
	u := newUser(t, n)
	sb := u.create(client.SandboxSpec{Name: "private-" + strings.ToLower(rand.Text())})
	machines := hypervisors(n)

	proxy := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("doctor sent %s %s to the operator's proxy", r.Method, r.Host)
	}))
	defer proxy.Close()
	password, token := rand.Text(), rand.Text()
	withLogin := strings.NewReplacer("://", "://operator:"+password+"@")
	c := cli{t, t.TempDir(), []string{
		"HTTPS_PROXY=" + withLogin.Replace(proxy.URL), "CLOUD_TOKEN=" + token, "TMPDIR=" + os.TempDir(),
		// Doctor's ordinary finding quotes an endpoint that it can't use.
		"WARREN_ENDPOINT=" + withLogin.Replace(n.Endpoint) + "#" + token, "WARREN_API_KEY=" + u.key,
	}}
	stdout, progress := c.run(0, "", doctorArgs(t, n.DataDir(), "--json")...)
	t.Log("\n" + progress)

	printed := decode[doctorReport](t, stdout)
	testenv.Equal(t, "the report's directory", filepath.Dir(printed.Report), c.dir)
	report, text := readDoctorReport(t, printed.Report)
	testenv.Equal(t, "steps", report.outcome(), "node boot create command egress fork pause resume delete cleanup")
	testenv.Equal(t, "printed steps", printed.outcome(), report.outcome())
	testenv.Equal(t, "passed", report.Passed, true)
	testenv.Equal(t, "driver", report.Driver, testenv.VMM())
	testenv.Equal(t, "the warning about QEMU", strings.Contains(report.Summary, "proves nothing"), testenv.VMM() == "qemu")
	contains(t, c.ok("version"), "warren "+report.Version+",")
	contains(t, fmt.Sprint(report.Findings), "{root ok}", "{assets ok}")
	contains(t, strings.Join(report.NodeLog, "\n"), "built a template", "shutting down")
	contains(t, fmt.Sprint(report.Consoles), "restoring a template")
	for _, fact := range []string{"kernel", "distribution", "processor", "mem_bytes", "cgroups", "filesystem", "free_disk_bytes"} {
		if value := report.Host[fact]; value == nil || value == "" || value == 0.0 {
			t.Errorf("the report has no %s", fact)
		}
	}

	for _, secret := range []string{password, token, "CLOUD_TOKEN", n.AdminKey, u.key, u.name, sb.Name, sb.ID} {
		if strings.Contains(text+stdout, secret) {
			t.Errorf("the report has %q", secret)
		}
	}
	// These are the forms of the trial's own key and credential.
	testenv.Equal(t, "keys in the report", regexp.MustCompile(`wrn_\w+|[A-Z2-7]{26}`).FindAllString(text, -1), nil)

	trialIsGone(t, n.DataDir())
	testenv.Equal(t, "the real node's machines", hypervisors(n), machines)
	testenv.Equal(t, "the real node's sandbox", u.sh(sb, "echo alive"), "alive")
}

// doctorRun is a `warren doctor --full` whose first guest is booting.
type doctorRun struct {
	*exec.Cmd
	log, report string
}

func (d *doctorRun) output() string {
	text, _ := os.ReadFile(d.log)
	return string(text)
}

// templateMachines names the hypervisors that are booting a trial's template. A node that tests its hypervisor has others first.
func templateMachines(dataDir string) (found string) {
	n := trialNode(dataDir)
	for _, process := range hypervisors(n) {
		root, _ := os.Readlink(process + "/root")
		if strings.HasPrefix(root, filepath.Join(n.FilesDir(), "templates")) {
			found += process
		}
	}
	return found
}

func startDoctor(t *testing.T, dataDir string) *doctorRun {
	t.Helper()
	earlier := templateMachines(dataDir)
	d := &doctorRun{log: filepath.Join(t.TempDir(), "log"), report: filepath.Join(t.TempDir(), "report.json")}
	d.Cmd = exec.CommandContext(t.Context(), filepath.Join(testenv.Bin(t), "warren"), doctorArgs(t, dataDir, "--report", d.report)...)
	log, err := os.Create(d.log)
	must(t, err)
	defer log.Close()
	d.Stdout, d.Stderr = log, log
	must(t, d.Start())
	testenv.Eventually(t, "a guest boots", func() bool {
		now := templateMachines(dataDir)
		// The guest can start before doctor has seen that the node is up.
		return now != "" && now != earlier && strings.Contains(d.output(), "a throw-away node runs")
	})
	return d
}

// nodePID is that of doctor's one child.
func (d *doctorRun) nodePID(t *testing.T) int {
	t.Helper()
	all, err := procfs.AllProcs()
	must(t, err)
	for _, process := range all {
		stat, err := process.Stat()
		if err == nil && stat.PPID == d.Process.Pid {
			return process.PID
		}
	}
	t.Fatal("doctor has no child")
	return 0
}

func (d *doctorRun) exits(t *testing.T, code int) {
	t.Helper()
	_ = d.Wait()
	if d.ProcessState.ExitCode() != code {
		t.Fatalf("doctor: %s, want exit code %d\n%s", d.ProcessState, code, d.output())
	}
}

func TestDoctorFullNamesTheStepThatFailed(t *testing.T) {
	dataDir := filepath.Join(t.TempDir(), "not", "yet")
	d := startDoctor(t, dataDir)

	// The real node's users must be able to claim the image.
	a, err := assets.Load(testenv.Assets(t))
	must(t, err)
	image, err := os.Stat(filepath.Join(a.DefaultImage, "root.ext4"))
	must(t, err)
	disks, _ := filepath.Glob(filepath.Join(trialNode(dataDir).FilesDir(), "images/disks/*/root.ext4"))
	testenv.Equal(t, "the trial's images", len(disks), 1)
	for _, path := range disks {
		disk, err := os.Stat(path)
		must(t, err)
		testenv.Equal(t, "the trial's image is the real node's file", os.SameFile(disk, image), false)
	}

	must(t, syscall.Kill(d.nodePID(t), syscall.SIGKILL))
	d.exits(t, 1)
	t.Log("\n" + d.output())
	contains(t, d.output(), `The step "boot" failed`, d.report)
	report, _ := readDoctorReport(t, d.report)
	testenv.Equal(t, "steps", report.outcome(), "node boot! cleanup")
	testenv.Equal(t, "passed", report.Passed, false)
	contains(t, strings.Join(report.NodeLog, "\n"), "listening")
	trialIsGone(t, dataDir)
	_, err = os.Stat(filepath.Dir(dataDir))
	testenv.Fails(t, err, fs.ErrNotExist)
}

func TestDoctorFullClearsAwayAKilledRunAndAnInterruptedOne(t *testing.T) {
	dataDir := t.TempDir()
	d := startDoctor(t, dataDir)
	node := d.nodePID(t)
	must(t, d.Process.Kill())
	d.exits(t, -1)
	testenv.Eventually(t, "the node has ended with doctor", func() bool {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", node))
		return len(line) == 0
	})
	testenv.Equal(t, "machines left", len(hypervisors(trialNode(dataDir))), 1)

	d = startDoctor(t, dataDir)
	must(t, d.Process.Signal(os.Interrupt))
	d.exits(t, 130)
	contains(t, d.output(), "cleared away what an earlier run left", "interrupted")
	report, _ := readDoctorReport(t, d.report)
	testenv.Equal(t, "steps", report.outcome(), "node boot! cleanup")
	trialIsGone(t, dataDir)
}

func TestDoctorFullRefusesWhatItCannotDo(t *testing.T) {
	c := cli{t, t.TempDir(), nil}
	c.refuses(1, "go with --full", "doctor", "--report", "r.json")
	c.refuses(1, "--vmm must be", "doctor", "--full", "--vmm", "xen")
	c.refuses(1, "is a directory", "doctor", "--full", "--report", c.dir)
	c.refuses(1, "can't write the report", "doctor", "--full", "--report", "nowhere/r.json")

	stdout, _ := c.run(1, "", "doctor", "--full", "--assets-dir", c.dir, "--data-dir", c.dir, "--report", "r.json")
	contains(t, stdout, "No sandbox was tried")
	report, _ := readDoctorReport(t, filepath.Join(c.dir, "r.json"))
	contains(t, fmt.Sprint(report.Findings), "{assets missing}")

	elsewhere := t.TempDir()
	must(t, os.WriteFile(filepath.Join(elsewhere, "kept"), nil, 0o600))
	must(t, os.Symlink(elsewhere, trialNode(c.dir).Dir))
	stdout, _ = c.run(1, "", doctorArgs(t, c.dir)...)
	contains(t, stdout, `The step "node" failed`, "is in the way")
	_, err := os.Stat(filepath.Join(elsewhere, "kept"))
	must(t, err)
}

func TestDoctorFullReportsTheConsoleOfAGuestThatCannotBoot(t *testing.T) {
	// As the guest's first process, warren prints its help and exits.
	bin, dataDir := t.TempDir(), t.TempDir()
	program, err := os.ReadFile(filepath.Join(testenv.Bin(t), "warren"))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(bin, "warren"), program, 0o755))
	must(t, os.Symlink("warren", filepath.Join(bin, "warren-guest")))
	t.Setenv("WARREN_TEST_BIN", bin)

	c := cli{t, t.TempDir(), []string{"TMPDIR=" + os.TempDir()}}
	stdout, _ := c.run(1, "", doctorArgs(t, dataDir, "--report", "r.json")...)
	contains(t, stdout, `The step "boot" failed, on `+testenv.VMM(), "Kernel panic")
	report, _ := readDoctorReport(t, filepath.Join(c.dir, "r.json"))
	testenv.Equal(t, "steps", report.outcome(), "node boot! cleanup")
	contains(t, fmt.Sprint(report.Consoles), "templates/", "Kernel panic")
	trialIsGone(t, dataDir)
}
