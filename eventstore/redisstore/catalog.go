package redisstore

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/agentbridge/agentbridge/eventstore"
)

// The catalog lists every journal by expiry. The task index lists those of class
// Tasks by name, so that List does not depend on the number of sessions. A name in
// the task index counts only while it is in the catalog.

// catalogKeys returns the catalog and the task index, which share a slot.
func (s *Store) catalogKeys() []string {
	catalog := s.Key(catalogKey)
	return []string{catalog, s.Key("{" + catalog + "}:tasks")}
}

// addToCatalogScript gives the names ARGV[2..] the expiry ARGV[1].
var addToCatalogScript = rueidis.NewLuaScript(allowOOM + `
for i = 2, #ARGV do redis.call('ZADD', KEYS[1], ARGV[1], ARGV[i]) end`)

// indexTasksScript adds the names in ARGV to the task index.
var indexTasksScript = rueidis.NewLuaScript(allowOOM + `
for i = 1, #ARGV do redis.call('ZADD', KEYS[2], 0, ARGV[i]) end`)

// removeFromCatalogScript removes the name ARGV[1].
var removeFromCatalogScript = rueidis.NewLuaScript(allowOOM + `
return redis.call('ZREM', KEYS[1], ARGV[1]) + redis.call('ZREM', KEYS[2], ARGV[1])`)

// expireCatalogScript removes up to ARGV[2] names that expired by ARGV[1], and
// returns their number.
var expireCatalogScript = rueidis.NewLuaScript(allowOOM + `
local names = redis.call('ZRANGEBYSCORE', KEYS[1], 0, ARGV[1], 'LIMIT', 0, ARGV[2])
if #names > 0 then
	redis.call('ZREM', KEYS[1], unpack(names))
	redis.call('ZREM', KEYS[2], unpack(names))
end
return #names`)

// listTasksScript returns the indexed names with the prefix ARGV[1] that expire
// after ARGV[2]. A tilde sorts after every character of a name.
var listTasksScript = rueidis.NewLuaScript(allowOOM + `
local names = {}
for _, name in ipairs(redis.call('ZRANGEBYLEX', KEYS[2], '[' .. ARGV[1], '(' .. ARGV[1] .. '~')) do
	if (tonumber(redis.call('ZSCORE', KEYS[1], name)) or 0) > tonumber(ARGV[2]) then names[#names + 1] = name end
end
return names`)

func formatUnixMilli(t time.Time) string { return strconv.FormatInt(t.UnixMilli(), 10) }

// runCatalogScript runs a script once for each chunk of names, which follow args.
func (s *Store) runCatalogScript(ctx context.Context, script *rueidis.Lua, names []string, args ...string) error {
	for chunk := range slices.Chunk(names, fullBatchFields) {
		if err := script.Exec(ctx, s.client, s.catalogKeys(), slices.Concat(args, chunk)).Error(); err != nil && !rueidis.IsRedisNil(err) {
			return wrapUnavailable(err)
		}
	}
	return nil
}

// addToCatalog lists journals until their keys expire.
func (s *Store) addToCatalog(ctx context.Context, lifetime time.Duration, names ...string) error {
	return s.runCatalogScript(ctx, addToCatalogScript, names, formatUnixMilli(time.Now().Add(lifetime)))
}

// register lists an open journal in the catalog and, by its class, in the task index.
func (j *journal) register(ctx context.Context) error {
	s := j.store
	if err := s.addToCatalog(ctx, s.openLifetime(), j.name); err != nil || j.class != eventstore.Tasks {
		return err
	}
	return s.runCatalogScript(ctx, indexTasksScript, []string{j.name})
}

// expireCatalog stops at an error, since the next call continues.
func (s *Store) expireCatalog(now time.Time) {
	args := []string{formatUnixMilli(now), strconv.Itoa(fullBatchFields)}
	for count := int64(fullBatchFields); count == fullBatchFields; {
		count, _ = expireCatalogScript.Exec(context.Background(), s.client, s.catalogKeys(), args).AsInt64()
	}
}

// List implements [eventstore.Store].
func (s *Store) List(ctx context.Context, prefix string) ([]string, error) {
	if prefix != "" && !isValidName(prefix) {
		return nil, nil
	}
	if !s.orphans.scanned.Load() { // the first scan indexes what an earlier release stored
		return s.scanCatalog(ctx, prefix)
	}
	names, err := listTasksScript.Exec(ctx, s.client, s.catalogKeys(), []string{prefix, formatUnixMilli(time.Now())}).AsStrSlice()
	return names, wrapUnavailable(err)
}

// scanCatalog returns the sorted names of all live journals that start with prefix.
func (s *Store) scanCatalog(ctx context.Context, prefix string) ([]string, error) {
	var names []string
	now := time.Now().UnixMilli()
	err := s.scanPairs(ctx, func(cursor uint64) rueidis.Completed {
		return s.client.B().Zscan().Key(s.Key(catalogKey)).Cursor(cursor).Match(prefix + "*").Count(scanPage).Build()
	}, func(name, score string) {
		if expiry, _ := strconv.ParseFloat(score, 64); int64(expiry) > now {
			names = append(names, name)
		}
	})
	slices.Sort(names)
	return slices.Compact(names), err
}
