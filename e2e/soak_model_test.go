package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

// belief is what a client has been told of a sandbox or a snapshot.
type belief struct {
	id string
	// may has the last word that was acknowledged, and those of later requests that got no answer.
	may []string
	// cold says that its memory may be gone: it was shut down, or its machine was killed.
	cold bool
	// name is the last that was acknowledged, or empty after a request with no answer.
	name string
	// kills is how many of its machines had been killed when it was last looked into.
	kills int
}

// soaker is one client, which checks every answer against what earlier ones promised.
type soaker struct {
	*user
	dice             *rand.Rand
	boxes, snapshots []*belief
	// deleted has the ids whose deletes were acknowledged.
	deleted []string
	// killed counts the times that a sandbox's machine was.
	killed func(id string) int
	words  int
}

const (
	soakBoxes, soakSnapshots = 3, 2
	// swapWord prints the words on the disk and in memory, and replaces them. It waits for a try whose node was killed.
	swapWord = `exec 9>/dev/shm/lock; flock 9; echo "$(cat /word),$(cat /dev/shm/word)"; echo %s | tee /new /dev/shm/new >/dev/null
		mv /dev/shm/new /dev/shm/word; sync /new; mv /new /word; sync`
)

func (s *soaker) word() string {
	s.words++
	return fmt.Sprint("w", s.words)
}

func (s *soaker) copyOf(b *belief, id string) *belief {
	return &belief{id: id, may: slices.Clone(b.may), cold: b.cold || s.killed(b.id) != b.kills}
}

// step makes one request, and returns its kind.
func (s *soaker) step(ctx context.Context) (string, error) {
	if len(s.boxes) == 0 {
		return "create", s.start(ctx, &belief{may: []string{""}})
	}
	b, room := s.boxes[s.dice.IntN(len(s.boxes))], len(s.boxes) < soakBoxes
	from := &belief{may: []string{""}}
	if len(s.snapshots) > 0 {
		from = s.snapshots[s.dice.IntN(len(s.snapshots))]
	}
	switch n := s.dice.IntN(30); {
	case n < 2 && room:
		return "create", s.start(ctx, &belief{may: []string{""}})
	case n < 4 && room:
		return "create from a snapshot", s.start(ctx, from)
	case n < 7 && room:
		children, err := s.ForkSandbox(ctx, b.id, 1)
		if err == nil {
			s.boxes = append(s.boxes, s.copyOf(b, children[0].ID))
		}
		return "fork", err
	case n < 7:
		s.boxes = slices.DeleteFunc(s.boxes, func(other *belief) bool { return other == b })
		return "delete", s.gone(b, s.DeleteSandbox(ctx, b.id))
	case n < 10:
		return "pause", s.PauseSandbox(ctx, b.id)
	case n < 11:
		b.cold = true
		return "stop", s.StopSandbox(ctx, b.id)
	case n < 13 && len(s.snapshots) < soakSnapshots:
		return "capture", s.keep(ctx, b)
	case n < 13:
		err := s.gone(from, s.DeleteSnapshot(ctx, from.id))
		if !errors.Is(err, warren.ErrConflict) {
			s.snapshots = slices.DeleteFunc(s.snapshots, func(other *belief) bool { return other == from })
		}
		return "delete a snapshot", err
	case n < 15 && from.id != "":
		kills := s.killed(b.id)
		_, err := s.RestoreSandbox(ctx, b.id, client.RestoreSpec{Snapshot: from.id})
		if err == nil {
			b.may, b.cold, b.kills = slices.Clone(from.may), from.cold, kills
		} else {
			b.may, b.cold = append(b.may, from.may...), b.cold || from.cold
		}
		return "restore", err
	case n < 19:
		return "rename", s.rename(ctx, b)
	case n < 21:
		return "files", s.carry(ctx, b)
	}
	return "command", s.swap(ctx, b)
}

func (s *soaker) gone(b *belief, err error) error {
	if err == nil {
		s.deleted = append(s.deleted, b.id)
	}
	return err
}

func (s *soaker) start(ctx context.Context, from *belief) error {
	sb, err := s.CreateSandbox(ctx, client.SandboxSpec{Snapshot: from.id, IdleTTLSeconds: new(0)})
	if err == nil {
		s.boxes = append(s.boxes, &belief{id: sb.ID, may: slices.Clone(from.may), cold: from.cold})
	}
	return err
}

func (s *soaker) keep(ctx context.Context, b *belief) error {
	snapshot, err := s.CaptureSnapshot(ctx, b.id, client.CaptureSpec{Name: s.word(), Memory: true})
	if err == nil {
		_, err = s.WaitSnapshot(ctx, snapshot.ID, nil)
	}
	if err == nil {
		s.snapshots = append(s.snapshots, s.copyOf(b, snapshot.ID))
	}
	return err
}

func (s *soaker) rename(ctx context.Context, b *belief) error {
	sb, err := s.Sandbox(ctx, b.id)
	if err == nil && b.name != "" && sb.Name != b.name {
		s.t.Errorf("sandbox %s was named %q, and now is %q: %v", b.id, b.name, sb.Name, err)
	}
	word := s.word()
	b.name = ""
	if _, err = s.UpdateSandbox(ctx, b.id, client.SandboxUpdate{Name: word}); err == nil {
		b.name = word
	}
	return err
}

// carry sends a file in and out. A guest's writes are safe from the death of its machine only once synced.
func (s *soaker) carry(ctx context.Context, b *belief) error {
	text, kills := strings.Repeat(s.word(), 5000), s.killed(b.id)
	if err := s.Upload(ctx, b.id, "/carried", strings.NewReader(text), client.UploadOptions{}); err != nil {
		return err
	}
	result, err := s.Run(ctx, b.id, client.Command{Argv: []string{"cat", "/carried"}})
	if err == nil && result.Stdout != text && s.killed(b.id) == kills {
		s.t.Errorf("sandbox %s was sent %d bytes, and has %d others", b.id, len(text), len(result.Stdout))
	}
	return err
}

func (s *soaker) swap(ctx context.Context, b *belief) error {
	word, kills := s.word(), s.killed(b.id)
	result, err := s.Run(ctx, b.id, client.Command{Line: fmt.Sprintf(swapWord, word)})
	if err != nil {
		b.may = append(b.may, word)
		return err
	}
	disk, memory, ok := strings.Cut(strings.TrimSuffix(result.Stdout, "\n"), ",")
	if !ok || result.ExitCode != 0 {
		s.t.Errorf("sandbox %s gave %+v", b.id, result)
	}
	if cold := b.cold || s.killed(b.id) != b.kills; !slices.Contains(b.may, disk) || !cold && !slices.Contains(b.may, memory) {
		s.t.Errorf("sandbox %s has %q on its disk and %q in memory, and should have one of %q (cold: %t)", b.id, disk, memory, b.may, cold)
	}
	b.may, b.cold, b.kills = []string{word}, false, kills
	return nil
}

// sweep deletes what a request with no answer may have made or left.
func (s *soaker) sweep(ctx context.Context) error {
	known := func(id string) bool {
		return slices.ContainsFunc(slices.Concat(s.boxes, s.snapshots), func(b *belief) bool { return b.id == id })
	}
	sandboxes, err := s.Sandboxes(ctx, client.Filter{})
	for _, sb := range sandboxes {
		if slices.Contains(s.deleted, sb.ID) && sb.Status != warren.SandboxDeleting {
			s.t.Errorf("sandbox %s was deleted, and is %s", sb.ID, sb.Status)
		}
		if !known(sb.ID) {
			err = errors.Join(err, s.DeleteSandbox(ctx, sb.ID))
		}
	}
	snapshots, listErr := s.Snapshots(ctx, client.Filter{})
	for _, snapshot := range snapshots {
		if slices.Contains(s.deleted, snapshot.ID) {
			s.t.Errorf("snapshot %s was deleted, and is %s", snapshot.ID, snapshot.Status)
		}
		if snapshot.CreatedBy == s.name && !known(snapshot.ID) {
			err = errors.Join(err, s.DeleteSnapshot(ctx, snapshot.ID))
		}
	}
	return errors.Join(err, listErr)
}
