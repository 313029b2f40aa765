package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node/blueprint"
)

const (
	// recipeWait is how long a build waits for its files and its recipe, and how long one that has failed is sure to stay.
	recipeWait = time.Hour
	// maxOpenBuilds bounds one user's on one node.
	maxOpenBuilds = 100
	// maxEndedBuilds bounds those whose logs a node still has.
	maxEndedBuilds = 200
	// MaxUploadBytes bounds the archive of one step.
	MaxUploadBytes = 4 << 30
	maxUploads     = 4 * maxSteps
	maxTags        = 100
)

var filesHash = regexp.MustCompile(`^[\w-]{1,128}$`)

// Recipes builds snapshots in the background, as a blueprint is built. A build is opened, is sent its files, and is
// then started with its recipe. All that, and its log, is on the node that [Recipes.NodeOf] names.
type Recipes struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	node    recipeNode

	blueprints *Blueprints
	builder    *snapshotBuilder
	snapshots  *Snapshots

	mu     sync.Mutex
	builds map[string]*recipeBuild
	// ended has the ids of the builds that are only kept for their logs, oldest first.
	ended []string
	// uploads are shared by the open builds of one user and name, since a client doesn't say which it sends them for.
	uploads map[recipeName]*uploads
}

// recipeNode is what [Recipes] needs of this node.
type recipeNode interface {
	Spool(r io.Reader, limit int64) (_ *os.File, size int64, _ error)
}

type recipeName struct{ user, name string }

// uploads are the archives of a name's builds. The lock of [Recipes] guards them.
type uploads struct {
	builds int
	hold   *catalog.Hold
	byHash map[string]*io.SectionReader
	// files has every one that is open, with those that were replaced.
	files []*os.File
}

// NewRecipeBuild is what a build is opened with.
type NewRecipeBuild struct {
	Name string
	// Tags move to the snapshot once it is ready. There is at least one.
	Tags []string
	// A zero size takes the base's. FreeBytes is added to the usual disk.
	VCPUs               int
	MemBytes, FreeBytes int64
}

// RecipeOrder is what a build is started with.
type RecipeOrder struct {
	blueprint.Recipe
	// Image is an OCI image to build on. Otherwise it builds on Snapshot, as it also does if that is set and the pull fails.
	Image, Snapshot string
	// User, unless it is empty, replaces that of Snapshot.
	User string
	// Username and Password are for the image's registry, and are not kept.
	Username, Password string
	Fresh              bool
	// Refusal, unless it is nil, is why the order could not be read, and fails the build.
	Refusal error
}

// ErrOpenElsewhere says that another node opened a build of the same name at the same time. Ask [Recipes.NodeOf] again.
var ErrOpenElsewhere = warren.Errorf(warren.ErrUnavailable, "another node is opening a build of that name; try again")

// NodeOf names the node that has the caller's open builds of a name. It is empty if that is this one, or there are none.
func (rs *Recipes) NodeOf(caller Caller, name string) string {
	here, other := rs.openBuilders(caller, name)
	if here {
		return ""
	}
	return other
}

func (rs *Recipes) openBuilders(caller Caller, name string) (here bool, other string) {
	for _, s := range rs.catalog.SnapshotsNamed(caller.User, name) {
		if s.Status == warren.SnapshotBuilding && s.Image+s.DockerImage == "" {
			here = here || s.Builder == rs.catalog.Self()
			other = cmp.Or(other, rs.otherBuilder(s))
		}
	}
	return here, other
}

// NodeOfBuild is [Recipes.NodeOf] for one build, even one that has ended.
func (rs *Recipes) NodeOfBuild(caller Caller, id string) string {
	s, _ := rs.find(caller, id)
	return rs.otherBuilder(s)
}

func (rs *Recipes) otherBuilder(s catalog.Snapshot) string {
	if s.Builder == "" || s.Builder == rs.catalog.Self() || !rs.cluster.Answers(s.Builder) {
		return ""
	}
	return s.Builder
}

func (rs *Recipes) find(caller Caller, id string) (catalog.Snapshot, error) {
	s, err := rs.catalog.Snapshot(strings.ToLower(id))
	if err != nil || s.CreatedBy != caller.User {
		return catalog.Snapshot{}, warren.Errorf(warren.ErrNotFound, "you have no build %.80q", id)
	}
	return s, nil
}

// Open records a snapshot that is building, and returns its id.
func (rs *Recipes) Open(ctx context.Context, caller Caller, n NewRecipeBuild) (id string, _ error) {
	s, err := rs.describe(caller, n)
	if err != nil {
		return "", err
	}
	hadOthers, _ := rs.openBuilders(caller, n.Name)
	b := &recipeBuild{NewRecipeBuild: n, caller: caller, draft: s, orders: make(chan acceptedOrder, 1)}
	if err := rs.add(b); err != nil {
		return "", err
	}
	if err := rs.catalog.CreateSnapshot(catalog.WaitForOutcome(ctx), s); err != nil {
		rs.end(ctx, b)
		return "", err
	}
	// Of two nodes that commit at once, at least the second sees the other's.
	if _, other := rs.openBuilders(caller, n.Name); other != "" && !hadOthers {
		rs.end(ctx, b)
		return "", errors.Join(ErrOpenElsewhere, rs.catalog.DeleteSnapshot(context.WithoutCancel(ctx), s.ID))
	}
	started := rs.builder.startWork(s.ID, "waiting for its recipe", func(ctx context.Context, progress func(string)) {
		defer rs.end(ctx, b)
		if err := rs.run(ctx, b, progress); err != nil {
			b.noteFailure(err)
			rs.builder.finish(ctx, s.ID, err)
		}
	})
	if !started {
		rs.end(ctx, b)
		return "", errClosing
	}
	rs.dropOldFailures(ctx, s)
	return s.ID, nil
}

func (rs *Recipes) describe(caller Caller, n NewRecipeBuild) (s catalog.Snapshot, err error) {
	if err := rs.snapshots.checkTags(caller, n.Name, n.Tags); err != nil {
		return s, err
	}
	s, err = rs.blueprints.drafts.describe(caller, NewSnapshot{Name: n.Name, Tag: n.Tags[0]})
	if err != nil {
		return s, err
	}
	if rs.catalog.Version() < catalog.E2BSince {
		return s, warren.Errorf(warren.ErrConflict,
			"a template's build needs this release on every node; `warren node ls` shows which to upgrade")
	}
	return s, rs.blueprints.size(&s, catalog.Snapshot{}, rs.shapeOf(n, catalog.Snapshot{}))
}

func (rs *Recipes) shapeOf(n NewRecipeBuild, base catalog.Snapshot) warren.Shape {
	disk := cmp.Or(base.FSCapacityBytes, rs.blueprints.shapes.defaults.FSCapacityBytes)
	return warren.Shape{VCPUs: n.VCPUs, MemBytes: n.MemBytes, FSCapacityBytes: disk + n.FreeBytes}
}

// dropOldFailures keeps a name from gathering the records of failed builds, which hold nothing.
func (rs *Recipes) dropOldFailures(ctx context.Context, s catalog.Snapshot) {
	for _, old := range rs.catalog.SnapshotsNamed(s.CreatedBy, s.Name) {
		if old.Status == warren.SnapshotFailed && old.BuildTag != "" && time.Since(old.UpdatedAt) > recipeWait {
			// One that stays is tried again by the next build.
			_ = rs.catalog.DeleteSnapshot(ctx, old.ID)
		}
	}
}

func (rs *Recipes) add(b *recipeBuild) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	open := 0
	for name, u := range rs.uploads {
		if name.user == b.caller.User {
			open += u.builds
		}
	}
	if open >= maxOpenBuilds {
		return warren.Errorf(warren.ErrOverQuota, "you have the maximum number of concurrent builds on this node, %d; wait for one", open)
	}
	name := recipeName{b.caller.User, b.Name}
	if rs.uploads[name] == nil {
		hold := rs.catalog.Hold(uuid.NewString(), name.user, warren.UsageBuilds)
		rs.uploads[name] = &uploads{hold: hold, byHash: map[string]*io.SectionReader{}}
	}
	b.uploads = rs.uploads[name]
	b.uploads.builds++
	rs.builds[b.draft.ID] = b
	return nil
}

// end frees all of a build but its log.
func (rs *Recipes) end(ctx context.Context, b *recipeBuild) {
	rs.mu.Lock()
	rs.ended = append(rs.ended, b.draft.ID)
	if len(rs.ended) > maxEndedBuilds {
		delete(rs.builds, rs.ended[0])
		rs.ended = rs.ended[1:]
	}
	u := b.uploads
	b.uploads = nil
	u.builds--
	last := u.builds == 0
	if last {
		delete(rs.uploads, recipeName{b.caller.User, b.Name})
	}
	rs.mu.Unlock()

	select {
	case order := <-b.orders:
		order.hold.Release(ctx)
	default:
	}
	if !last {
		return
	}
	for _, f := range u.files {
		_ = f.Close()
	}
	u.hold.Release(ctx)
}

// FindUpload says whether the caller's open builds of a name have an archive. It returns the newest of them, to send one to.
func (rs *Recipes) FindUpload(caller Caller, name, hash string) (buildID string, present bool, _ error) {
	if !filesHash.MatchString(hash) {
		return "", false, warren.Invalidf("hash", "a hash has up to 128 letters and digits")
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	var newest *recipeBuild
	for _, b := range rs.builds {
		waits := b.caller.User == caller.User && b.Name == name && b.uploads != nil && !b.started
		if waits && (newest == nil || b.draft.CreatedAt.After(newest.draft.CreatedAt)) {
			newest = b
		}
	}
	if newest == nil {
		return "", false, warren.Errorf(warren.ErrNotFound, "no build of %.300q is waiting for files", name)
	}
	return newest.draft.ID, newest.uploads.byHash[hash] != nil, nil
}

// open returns a build that has not ended. The caller holds the lock.
func (rs *Recipes) open(caller Caller, id string) (*recipeBuild, error) {
	s, err := rs.find(caller, id)
	if err != nil {
		return nil, err
	}
	if b := rs.builds[s.ID]; b != nil && b.uploads != nil {
		return b, nil
	}
	return nil, warren.Errorf(warren.ErrConflict, "build %s has ended, or its node doesn't answer; ask for another", s.ID)
}

// Upload keeps an archive until the open builds of its name have ended.
func (rs *Recipes) Upload(ctx context.Context, caller Caller, id, hash string, archive io.Reader) error {
	var u *uploads
	rs.mu.Lock()
	b, err := rs.open(caller, id)
	if err == nil {
		u = b.uploads
	}
	rs.mu.Unlock()
	if err != nil {
		return err
	}
	f, size, err := rs.node.Spool(&meteredReader{ctx: ctx, r: archive, meter: u.hold.Meter()}, MaxUploadBytes)
	if err != nil {
		return err
	}

	rs.mu.Lock()
	defer rs.mu.Unlock()
	if u.builds == 0 || len(u.files) >= maxUploads {
		_ = f.Close()
		return warren.Errorf(warren.ErrConflict, "the build has ended, or its name's builds already have %d uploads", maxUploads)
	}
	u.files = append(u.files, f)
	u.byHash[hash] = io.NewSectionReader(f, 0, size)
	return nil
}

// Start checks a build's recipe, and has it built. A build whose recipe is refused has failed.
func (rs *Recipes) Start(ctx context.Context, caller Caller, id string, o RecipeOrder) error {
	rs.mu.Lock()
	b, err := rs.open(caller, id)
	if err == nil && b.started {
		err = warren.Errorf(warren.ErrConflict, "build %s has already been started", id)
	}
	if err != nil {
		rs.mu.Unlock()
		return err
	}
	b.started = true
	o.Instructions = slices.Clone(o.Instructions)
	for i, in := range o.Instructions {
		o.Instructions[i].Files = b.uploads.byHash[in.FilesHash]
	}
	rs.mu.Unlock()

	order := acceptedOrder{RecipeOrder: o, hold: rs.blueprints.metering.holdFor(b.draft)}
	order.Refusal = rs.accept(ctx, caller, b, &order)
	rs.mu.Lock()
	ended := b.uploads == nil
	if !ended {
		b.orders <- order
	}
	rs.mu.Unlock()
	if ended {
		order.hold.Release(ctx)
		return warren.Errorf(warren.ErrConflict, "build %s was ended meanwhile", id)
	}
	return order.Refusal
}

// accept refuses all that can be known to fail before any work is done.
func (rs *Recipes) accept(ctx context.Context, caller Caller, b *recipeBuild, o *acceptedOrder) error {
	switch {
	case o.Refusal != nil:
		return o.Refusal
	case o.Image+o.Snapshot == "":
		return warren.Invalidf("fromImage", "a build needs an image or a template to start from")
	case len(o.Instructions) > maxSteps:
		return warren.Invalidf("steps", "a build may have %d steps", maxSteps)
	case o.Start != "" && o.Ready == "":
		return warren.Invalidf("readyCmd", "a start command needs a ready command, which succeeds once the program can be used")
	}
	for i, in := range o.Instructions {
		err := in.Check()
		if err == nil && in.Kind == blueprint.Copy && in.Files == nil {
			err = errors.New("its files have not been uploaded")
		}
		if err != nil {
			return &blueprint.InstructionError{Number: i + 1, Err: warren.Invalidf("steps", "step %d: %w", i+1, err)}
		}
	}
	if err := checkCommand("startCmd", o.Start); err != nil {
		return err
	}
	if err := checkCommand("readyCmd", o.Ready); err != nil {
		return err
	}
	if o.Image != "" {
		host, err := images.CheckRef(o.Image)
		if err != nil {
			return warren.Invalidf("fromImage", "%w", err)
		}
		o.login = &images.Credentials{Admin: rs.blueprints.registries.onlyAdmin(caller.User)}
		if o.Password != "" {
			o.login.Host, o.login.Username, o.login.Password = host, o.Username, o.Password
		}
	}
	return o.hold.Set(ctx, catalog.MachineUsage(rs.blueprints.shapes.defaultFor(b.draft), 1))
}

// HasOtherWork reports whether the caller has a sandbox or a build whose end would free some of their quota.
func (rs *Recipes) HasOtherWork(caller Caller) bool {
	return rs.catalog.Quota(caller.User).Used.VCPUs > 0
}

// RecipeStatus says how far a build has come.
type RecipeStatus struct {
	Snapshot warren.Snapshot
	// Waiting says that it has yet to be started.
	Waiting bool
	// Log is empty once the node no longer has it.
	Log []LogLine
	// Instruction is the number of the one that failed, or zero for a failure before the first. It is nil for any other.
	Instruction *int
}

// Status returns that of one of the caller's builds, with up to limit lines of its log from an offset.
func (rs *Recipes) Status(caller Caller, id string, offset, limit int) (RecipeStatus, error) {
	// A build logs all that it will before its record says that it has ended.
	s, err := rs.find(caller, id)
	if err != nil {
		return RecipeStatus{}, err
	}
	status := RecipeStatus{Snapshot: rs.snapshots.show(caller, s)}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if b := rs.builds[s.ID]; b != nil {
		status.Waiting = !b.started
		status.Log = b.log.lines(offset, limit)
		status.Instruction = b.failed.Load()
	}
	return status, nil
}
