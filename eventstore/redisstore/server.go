package redisstore

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/redis/rueidis"
)

// minVersion is the first major version with script flags and shard channels.
const minVersion = 7

// checkServer rejects a server that cannot hold the store, and warns of settings
// that lose data. It lowers MaxSize to fit the server's maxmemory.
func (s *Store) checkServer() error {
	log := s.options.Logger
	text, err := s.runCommand(s.client.B().Info().Build()).ToString()
	if _, rejected := rueidis.IsRedisErr(err); err != nil && !rejected {
		return wrapUnavailable(err)
	}
	info := map[string]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		info[key] = value
	}
	major, _, _ := strings.Cut(info["redis_version"], ".")
	if version, err := strconv.Atoi(major); err == nil && version < minVersion {
		return fmt.Errorf("the server is Redis %s; the store needs Redis or Valkey %d.0 or later", info["redis_version"], minVersion)
	}
	if info["run_id"] == "" {
		log.Warn("Redis does not report its run_id, so a restart that lost writes cannot be detected: "+
			"an unfinished stream cannot be resumed after its session moves; allow INFO in the ACL", "error", err)
	}
	maxMemory, _ := strconv.ParseInt(info["maxmemory"], 10, 64) // 0 is unlimited
	if policy := info["maxmemory_policy"]; policy != "" && policy != "noeviction" {
		log.Warn("Redis may evict sessions and leases; set maxmemory-policy to noeviction", "maxmemory-policy", policy)
	}
	if maxMemory > 0 && maxMemory < s.options.MaxSize {
		log.Warn("Redis's maxmemory is below --store-size; this node stores at most half of maxmemory",
			"maxmemory", humanize.IBytes(uint64(maxMemory)), "store-size", humanize.IBytes(uint64(s.options.MaxSize)))
		s.options.MaxSize = maxMemory / 2
	}
	return nil
}

// isOutOfMemory reports whether Redis rejected a write because it is at maxmemory.
func isOutOfMemory(err error) bool {
	reply, ok := rueidis.IsRedisErr(err)
	return ok && strings.Contains(reply.Error(), "OOM ")
}

// redialIfReadOnly replaces the connections if err shows that their server is no
// longer the primary. Its address may lead to the new one by now.
func (s *Store) redialIfReadOnly(err error) {
	if reply, ok := rueidis.IsRedisErr(err); ok && strings.Contains(strings.ToUpper(reply.Error()), "READONLY") {
		s.conns.closeAll()
	}
}
