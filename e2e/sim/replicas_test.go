package sim

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/cluster"
)

// matching returns the files in all data directories that match a pattern, the first host's first.
func (s *simulation) matching(pattern string) (paths []string) {
	for _, h := range s.hosts {
		found, _ := filepath.Glob(filepath.Join(h.dir(), pattern))
		paths = append(paths, found...)
	}
	return paths
}

// awaitCopies waits until the number of undamaged files that match a pattern is one of counts.
func (s *simulation) awaitCopies(pattern string, counts ...int) (paths []string) {
	s.eventually(fmt.Sprintf("there are %v of %s", counts, pattern), func() error {
		paths = nil
		for _, path := range s.matching(pattern) {
			if info, err := os.Stat(path); err == nil && info.Size() > 0 {
				paths = append(paths, path)
			}
		}
		if !slices.Contains(counts, len(paths)) {
			return fmt.Errorf("there are %s", paths)
		}
		return nil
	})
	return paths
}

// damage empties a file, under all its names.
func (s *simulation) damage(path string) {
	s.journal.note("FAULT: %s is emptied", path)
	s.must(os.Chmod(path, 0o600))
	s.must(os.Truncate(path, 0))
}

func TestADamagedCopyIsMadeAgain(t *testing.T) {
	simulate(t, func(s *simulation) {
		h := s.hosts[0]
		sb := s.filled(client.SandboxSpec{})
		from, err := h.capture(sb, true)
		s.must(err)
		s.must(h.pause(sb))
		s.settle()
		patterns := []string{"replicas/" + sb.id + "/*/disk", "snapshots/" + from.id + "/disk"}
		for _, pattern := range patterns {
			s.damage(s.awaitCopies(pattern, 2)[0])
		}
		for _, pattern := range patterns {
			// The third node may make a copy too, and keeps that for a while as a basis for the next.
			s.awaitCopies(pattern, 2, 3)
		}
		_, err = h.create(client.SandboxSpec{Node: h.name}, from)
		s.must(err)
	})
}

func TestAPausedSandboxWithDamagedMemoryBootsFromItsDisk(t *testing.T) {
	simulate(t, func(s *simulation) {
		h := s.hosts[0]
		sb := s.filled(client.SandboxSpec{Throwaway: true})
		want := s.contentsOf(sb).withoutMemory()
		s.must(h.pause(sb))
		s.settle()
		s.damage(s.awaitCopies("sandboxes/"+sb.id+"/saved/diff", 1)[0])
		if h.startSandbox(sb) == nil {
			s.failf("a sandbox resumed from damaged memory")
		}
		s.must(h.boot(sb))
		s.expect(sb, want)
	})
}

func TestACacheGivesUpOnlyTheCopiesThatAreSurplus(t *testing.T) {
	simulate(t, func(s *simulation) {
		sb := s.filled(client.SandboxSpec{})
		from, err := s.hosts[0].capture(sb, true)
		s.must(err)
		s.must(s.hosts[0].delete(sb))
		for _, h := range s.hosts {
			s.must(h.api.Prefetch(s.t.Context(), from.id))
		}
		pattern := "snapshots/" + from.id + "/disk"
		s.awaitCopies(pattern, 3)
		for _, h := range s.hosts {
			s.settle()
			h.stop(false)
			h.cacheBytes = 1
			h.start("")
		}
		s.settle()
		s.awaitCopies(pattern, 2)
		_, err = s.hosts[0].create(client.SandboxSpec{}, from)
		s.must(err)
	})
}

func TestARestoredCatalogKeepsWhatItKnowsAndSetsTheRestAside(t *testing.T) {
	simulate(t, func(s *simulation) {
		first := s.hosts[0]
		known := s.filled(client.SandboxSpec{})
		s.must(first.pause(known))
		s.settle()
		// The last node's catalog stops here, and is the one that the cluster is recovered from.
		last := s.hosts[2]
		last.stop(false)
		time.Sleep(5 * time.Second)
		s.fill(known)
		// The recovered catalog has it as paused, so the machine that it has now is shut down.
		want := s.contentsOf(known).withoutMemory()
		s.model.locked(func() { known.mayEnd(untilSettled) })
		unknown := s.filled(client.SandboxSpec{})
		s.must(first.pause(unknown))
		s.await(unknown, "it is replicated", func(shown warren.Sandbox) bool { return shown.Replicated })
		s.model.locked(func() { unknown.mayBeDeleted = true })
		s.crash(s.others(last)...)

		_, err := cluster.Recover(last.dir(), last.dir())
		s.must(err)
		last.start("")
		var token warren.JoinToken
		s.eventually("the recovered node makes a token", func() (err error) {
			token, err = last.api.CreateJoinToken(s.t.Context(), 0)
			return err
		})
		for _, h := range s.others(last) {
			h.start(token.Token)
		}
		s.settle()
		s.expect(known, want)
		s.awaitCopies("set-aside/"+unknown.id+"*/disk", 3)
		for _, dir := range s.matching("set-aside/*") {
			s.must(os.RemoveAll(dir))
		}
	})
}
