package mounts

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// maxTries is how often one write-back tries to upload a file.
	maxTries = 2
	// maxNamed bounds the files that a message names.
	maxNamed = 5
)

// WriteBack uploads what has been written to the buckets. Its error names the files that are left.
func (s *Set) WriteBack(w wire.WriteBack) error {
	deadline := time.Now().Add(w.Within)
	buckets := s.allBuckets()
	failures := make([]error, len(buckets))
	var all sync.WaitGroup
	for i, b := range buckets {
		if !b.Bucket.ReadOnly {
			all.Go(func() { failures[i] = b.writeBack(deadline, w.IgnoreOpen) })
		}
	}
	all.Wait()
	return errors.Join(failures...)
}

// upload is an entry of rclone's queue.
type upload struct {
	ID, Tries int
	Expiry    float64
	Uploading bool
}

func (b *bucket) writeBack(deadline time.Time, ignoreOpen bool) error {
	firstTry := map[int]int{}
	for lastQueued := time.Now(); time.Now().Before(deadline); time.Sleep(4 * pollEvery) {
		queued, tried, err := b.hurry(firstTry)
		switch {
		case queued > 0 && tried < queued:
			lastQueued = time.Now()
		case queued > 0 && len(b.dirty()) == 0:
			return fmt.Errorf("bucket %s lacks %d files (%s)", b.Bucket.Name, queued, b.cause())
		case queued > 0:
			return b.unsent(b.cause())
		case len(b.dirty()) == 0:
			return nil
		case err != nil:
			// rclone may be starting, or starting again.
			if time.Since(lastQueued) > 10*restartWait {
				return b.unsent("rclone doesn't answer: " + err.Error())
			}
		case !allOpen(b.Path, b.dirty()):
			// rclone has yet to hear of a close, or is downloading the rest of a file that was changed.
		case ignoreOpen:
			return nil
		default:
			return b.unsent("a program has yet to close it")
		}
	}
	return b.unsent("the upload is taking too long")
}

// hurry has rclone upload its queue now. It counts the files there, and those that have had their tries.
func (b *bucket) hurry(firstTry map[int]int) (queued, tried int, _ error) {
	var reply struct{ Queue []upload }
	if err := b.ask("vfs/queue", "{}", &reply); err != nil {
		return 0, 0, err
	}
	for _, u := range reply.Queue {
		if _, seen := firstTry[u.ID]; !seen {
			firstTry[u.ID] = u.Tries
		}
		switch {
		case u.Uploading:
		case u.Tries >= firstTry[u.ID]+maxTries:
			tried++
		case u.Expiry > 0:
			// This fails for one that has gone meanwhile.
			_ = b.ask("vfs/queue-set-expiry", fmt.Sprintf(`{"id": %d, "expiry": -1}`, u.ID), new(any))
		}
	}
	return len(reply.Queue), tried, nil
}

// ask calls rclone's remote control.
func (b *bucket) ask(call, arguments string, reply any) error {
	status, answer, err := request(unix.AF_UNIX, &unix.SockaddrUnix{Name: b.in("rc")}, "POST", "/"+call, arguments, time.Minute)
	if err != nil {
		return err
	}
	if status != 200 {
		return fmt.Errorf("%s answered %d", call, status)
	}
	return json.Unmarshal([]byte(answer), reply)
}

// dirty lists the files that the cache has and the bucket lacks, by their paths in the guest. The queue leaves out those that are open.
func (b *bucket) dirty() (paths []string) {
	records := os.DirFS(filepath.Join(b.in("cache"), "vfsMeta", remote, b.Bucket.Name))
	_ = fs.WalkDir(records, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil //nolint:nilerr // What has gone from the cache isn't dirty.
		}
		data, err := fs.ReadFile(records, name)
		// One that is being written can't be told from a dirty one.
		record := struct{ Dirty bool }{Dirty: err == nil}
		_ = json.Unmarshal(data, &record)
		if record.Dirty {
			paths = append(paths, filepath.Join(b.Path, strings.TrimPrefix(name, b.Bucket.Prefix)))
		}
		return nil
	})
	return paths
}

// unsent describes the files that are left, if any are.
func (b *bucket) unsent(cause string) error {
	paths := b.dirty()
	if len(paths) == 0 {
		return nil
	}
	named := strings.Join(paths[:min(len(paths), maxNamed)], ", ")
	if len(paths) > maxNamed {
		named += fmt.Sprintf(" and %d more", len(paths)-maxNamed)
	}
	return fmt.Errorf("bucket %s lacks %.600s (%s)", b.Bucket.Name, named, cause)
}
