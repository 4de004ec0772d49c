// Package bridgetest runs the built binary for end-to-end tests, and talks to
// it as a bare HTTP client would.
package bridgetest

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

// Timeout is how long a test waits for what should happen at once.
const Timeout = 60 * time.Second

// ShortTimeout is for a real timeout that a test waits out, and that must not
// expire for a peer that is merely stalled by a loaded machine.
const ShortTimeout = 5 * time.Second

// Root returns the module's directory.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Binary returns the path of the built bridge. It has the race detector if the
// test has. BRIDGETEST_BINARY names another one to test, such as a release's.
func Binary(t testing.TB) string {
	t.Helper()
	if program := os.Getenv("BRIDGETEST_BINARY"); program != "" {
		return program
	}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return Build(t, "./cmd/bridge", "-race")
	}
	return Build(t, "./cmd/bridge")
}

// builds holds a func() error for each program's path. A build blocks only the
// callers that need its program, so it stalls no test whose timeouts are running.
var builds sync.Map

// Build builds a main package, once for each test process, and returns the
// program's path. A relative package is relative to [Root].
func Build(t testing.TB, pkg string, flags ...string) string {
	t.Helper()
	dir := filepath.Join(Root(), ".peers", "bin"+strings.Join(flags, ""))
	program := filepath.Join(dir, path.Base(pkg))
	if runtime.GOOS == "windows" {
		program += ".exe"
	}
	build, _ := builds.LoadOrStore(program, sync.OnceValue(func() error { return runBuild(program, pkg, flags) }))
	Must(t, build.(func() error)())
	return program
}

func runBuild(program, pkg string, flags []string) error {
	dependOnSources()
	if err := os.MkdirAll(filepath.Dir(program), 0o755); err != nil {
		return err
	}
	lock := flock.New(program + ".lock") // other packages' tests build it too
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	cmd := exec.Command("go", slices.Concat([]string{"build", "-o", program}, flags, []string{pkg})...)
	cmd.Dir = Root()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", pkg, err, output)
	}
	return nil
}

// dependOnSources reads the source directories, so that go test does not reuse
// a result after a file that it does not import has changed.
func dependOnSources() {
	_ = filepath.WalkDir(Root(), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name()[0] == '.' || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		return err
	})
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WaitUntil waits until a condition holds.
func WaitUntil(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
