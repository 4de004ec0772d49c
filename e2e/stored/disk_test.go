//go:build unix

package stored

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
)

// storeScenarios are recorded both on disk and in Redis.
var storeScenarios = []scenario{sessionScenario, taskScenario, agentScenario, a2aTaskScenario}

func TestDiskStoreOpens(t *testing.T) {
	for _, s := range append([]scenario{newIdentityScenario(t), newGatewayScenario(t)}, storeScenarios...) {
		t.Run(s.name, func(t *testing.T) {
			directory := t.TempDir()
			newFixture(t, "disk-"+s.name).runOnDisk(s, directory, "--data-dir", directory)
		})
	}
}

// The default directory is named after the listen address, the command and the working directory.
func TestDefaultDirectoryIsFound(t *testing.T) {
	f, stateHome := newFixture(t, "default-directory"), t.TempDir()
	t.Setenv("XDG_STATE_HOME", stateHome)
	t.Chdir("/")
	f.runOnDisk(sessionScenario, stateHome, "--data-dir", "", "--listen", listenAddress)
	stores, err := os.ReadDir(filepath.Join(stateHome, "agentbridge"))
	bridgetest.Must(t, err)
	if len(stores) != 1 {
		t.Errorf("the state directory holds %v, want only the recorded store", stores)
	}
}
