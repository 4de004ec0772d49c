package eventstore_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentbridge/agentbridge/eventstore"
)

// isSubprocess reports whether the test runs in a process of its own. If not, it
// runs the test in one with the given attributes, and the caller must return.
func isSubprocess(t *testing.T, attributes *syscall.SysProcAttr) bool {
	const variable = "EVENTSTORE_TEST_SUBPROCESS"
	if os.Getenv(variable) != "" {
		return true
	}
	t.Parallel()
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), variable+"=1"), attributes
	if output, err := cmd.CombinedOutput(); errors.Is(err, syscall.EPERM) && !canMount(t) {
		t.Skipf("the process has no CAP_SYS_ADMIN, and the kernel denies it a user namespace: %v", err)
	} else if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return false
}

// canMount reports whether the process may mount without a user namespace.
func canMount(t *testing.T) bool {
	var capabilities [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]); err != nil {
		t.Fatal(err)
	}
	return capabilities[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// runOnSmallDisk runs test on a fake clock, with a 16 MiB file system that only
// its process sees.
func runOnSmallDisk(t *testing.T, test func(t *testing.T, mountPoint string)) {
	attributes := &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if !canMount(t) {
		attributes = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
	}
	if !isSubprocess(t, attributes) {
		return
	}
	mountPoint := t.TempDir()
	check(syscall.Mount("tmpfs", mountPoint, "tmpfs", 0, "size=16m"))
	defer func() { check(syscall.Unmount(mountPoint, syscall.MNT_DETACH)) }()
	runInBubble(t, func(t *testing.T) { test(t, mountPoint) })
}

// fillDisk takes the last free block, as another program might.
func fillDisk(t *testing.T, mountPoint string) {
	if err := os.WriteFile(filepath.Join(mountPoint, "other"), make([]byte, 16<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("fill the disk: %v", err)
	}
}

// runCall stores a result, and reads it as a live client does.
func runCall(j eventstore.Journal, result string) error {
	id, c, err := j.Begin(eventstore.Finite, nil)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := j.Finish(id, []byte(result)); err != nil {
		return errors.Join(err, j.Finish(id, []byte("error")))
	}
	e, err := c.Next()
	if err == nil && string(e.Data) != result {
		return fmt.Errorf("read %d bytes that are not the result", len(e.Data))
	}
	return err
}

func TestDiskSmallerThanMaxSizeFailsNoCall(t *testing.T) {
	runOnSmallDisk(t, func(t *testing.T, mountPoint string) {
		store := openStore(t, mountPoint, eventstore.DiskOptions{})
		quiet, busy := must(store.Create("quiet", eventstore.Session)), must(store.Create("busy", eventstore.Session))
		check(busy.Put("key", []byte("value")))
		for _, size := range []int{100 << 10, 1 << 20} {
			id := writeStream(quiet, "result")
			for i := range 40 << 20 / size {
				if err := runCall(busy, strings.Repeat("x", size)); err != nil {
					t.Fatalf("call %d of %d bytes: %v", i, size, err)
				}
			}
			if !isStored(quiet, id) {
				t.Error("the quiet session's recent result was evicted")
			}
			time.Sleep(2 * time.Hour) // the learned limit expires
		}
		check(errors.Join(store.Err(), busy.Close()))
		if got := must(store.Open(t.Context(), "busy")).Get("key"); string(got) != "value" {
			t.Errorf("the record is %q", got)
		}
	})
}

func TestFullDiskIsFreedWithoutWriting(t *testing.T) {
	runOnSmallDisk(t, func(t *testing.T, mountPoint string) {
		dir, options := filepath.Join(mountPoint, "store"), eventstore.DiskOptions{MaxAge: time.Hour}
		store := openStore(t, dir, options)
		var journals []eventstore.Journal
		for i := range 8 { // each has one segment, with a record that must be kept
			j := must(store.Create(fmt.Sprint("s-", i), eventstore.Session))
			check(errors.Join(j.Put("key", []byte("value")), runCall(j, strings.Repeat("x", 1<<20))))
			journals = append(journals, j)
		}
		fillDisk(t, mountPoint)
		if err := runCall(journals[0], "result"); !errors.Is(err, eventstore.ErrFull) || strings.Contains(err.Error(), dir) || store.Err() == nil {
			t.Fatalf("on a full disk, a call returned %v and Err %v", err, store.Err())
		}

		time.Sleep(2 * time.Hour)
		check(errors.Join(store.Err(), runCall(journals[0], strings.Repeat("x", 7<<20)), store.Close()))
		store = openStore(t, dir, eventstore.DiskOptions{})
		for i := range journals {
			if got := must(store.Open(t.Context(), fmt.Sprint("s-", i))).Get("key"); string(got) != "value" {
				t.Errorf("the record of journal %d is %q", i, got)
			}
		}
	})
}

func TestStoreStartsOnFullDisk(t *testing.T) {
	runOnSmallDisk(t, func(t *testing.T, mountPoint string) {
		dir := filepath.Join(mountPoint, "store")
		store := openStore(t, dir, eventstore.DiskOptions{})
		check(errors.Join(runCall(must(store.Create("old", eventstore.Session)), strings.Repeat("x", 8<<20)), store.Close()))
		fillDisk(t, mountPoint)
		time.Sleep(2 * eventstore.DefaultMaxAge)

		store = openStore(t, dir, eventstore.DiskOptions{})
		time.Sleep(2 * time.Second)
		check(errors.Join(store.Err(), runCall(must(store.Create("new", eventstore.Session)), "result")))
	})
}

func TestReadOnlyDirectoryIsReportedAndRecovers(t *testing.T) {
	runOnSmallDisk(t, func(t *testing.T, mountPoint string) {
		store := openStore(t, mountPoint, eventstore.DiskOptions{})
		j := must(store.Create("s", eventstore.Session))
		id := writeStream(j, "result")
		time.Sleep(2500 * time.Millisecond) // the sync pass closes its file

		check(syscall.Mount("", mountPoint, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
		time.Sleep(2 * time.Second)
		idleErr := store.Err()
		_, createErr := store.Create("new", eventstore.Session)
		for _, err := range []error{idleErr, createErr, runCall(j, "result")} {
			if !errors.Is(err, syscall.EROFS) || strings.Contains(err.Error(), mountPoint) {
				t.Errorf("got %v, want EROFS without the path", err)
			}
		}
		if !isStored(j, id) {
			t.Error("a stored result cannot be replayed")
		}

		check(syscall.Mount("", mountPoint, "", syscall.MS_REMOUNT, ""))
		time.Sleep(2 * time.Second)
		check(errors.Join(store.Err(), runCall(j, "result"), runCall(must(store.Create("new", eventstore.Session)), "result")))
	})
}

func TestOpenFilesAreCapped(t *testing.T) {
	if !isSubprocess(t, nil) {
		return
	}
	check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 64, Max: 64}))
	store := openStore(t, t.TempDir(), eventstore.DiskOptions{SyncInterval: time.Hour})
	for i := range 300 {
		j := must(store.Create(fmt.Sprint("s-", i), eventstore.Session))
		c := must(j.Read(writeStream(j, "progress", "result"), 0))
		defer c.Close()
		must(c.Next()) // its client stalls in the middle of a replay
	}
	check(store.Close())
}
