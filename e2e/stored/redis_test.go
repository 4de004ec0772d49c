//go:build peers && unix

package stored

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/agentbridge/agentbridge/internal/bridgetest"
	"github.com/agentbridge/agentbridge/internal/valkeytest"
)

func TestRedisDumpOpens(t *testing.T) {
	for _, s := range storeScenarios {
		t.Run(s.name, func(t *testing.T) {
			f, valkey := newFixture(t, "redis-"+s.name), valkeytest.Start(t)
			f.usesRedis = true
			recorded, live := filepath.Join(f.directory, "dump.rdb"), filepath.Join(valkey.Dir, "dump.rdb")
			if !*record {
				copyFile(t, live, recorded)
				valkey.Restart()
				f.startBridge(s.args, "--store", valkey.URL(), "--store-lease", "1m")
				s.verify(f)
				return
			}
			f.startBridge(s.args, "--store", valkey.URL())
			s.write(f)
			f.process.Kill()
			bridgetest.WaitUntil(t, "the lease expires", func() bool {
				leases, err := valkey.Do("KEYS", "*:node:*").AsStrSlice()
				return err == nil && len(leases) == 0
			})
			valkey.Do("SAVE")
			copyFile(t, recorded, live)
			f.recordClientState()
		})
	}
}

func copyFile(t *testing.T, destination, source string) {
	content, err := os.ReadFile(source)
	bridgetest.Must(t, err)
	bridgetest.Must(t, os.WriteFile(destination, content, 0o644))
}
