package mcptest

import (
	"fmt"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"

	"github.com/valyala/fasthttp"
)

// Main runs a package's tests, and then fails if the goroutineleak profile has
// a goroutine: one that is blocked on something that no other can reach.
func Main(m *testing.M) {
	// fasthttp starts a permanent goroutine for the Date header at the first
	// response. That must not be in a synctest bubble, which would never end.
	new(fasthttp.ResponseHeader).Header()
	status := m.Run()
	if err := findLeaks(); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		status = 1
	}
	os.Exit(status)
}

// peerFrame matches code of the official SDKs that runs only as a test's peer. Its leaks
// are not ours: a2a-go leaves a broker behind when a subscription races with its task's end.
var peerFrame = regexp.MustCompile(`a2aproject/a2a-go(/v2)?/a2asrv|modelcontextprotocol/go-sdk/`)

func findLeaks() error {
	var profile strings.Builder
	// Writing the profile runs the detection.
	if err := pprof.Lookup("goroutineleak").WriteTo(&profile, 1); err != nil {
		return fmt.Errorf("write the goroutineleak profile: %w", err)
	}
	_, stacks, _ := strings.Cut(profile.String(), "\n") // after the heading, each ends with an empty line
	leaks := slices.DeleteFunc(strings.SplitAfter(stacks, "\n\n"), peerFrame.MatchString)
	if report := strings.TrimSpace(strings.Join(leaks, "")); report != "" {
		return fmt.Errorf("leaked goroutines:\n%s", report)
	}
	return nil
}
