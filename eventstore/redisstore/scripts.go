package redisstore

import (
	"crypto/sha1"
	"fmt"
	"strconv"

	"github.com/redis/rueidis"
)

// allowOOM lets a script run at maxmemory. Only events are rejected there, so
// that nodes keep their leases and can delete data.
const allowOOM = "#!lua flags=allow-oom\n"

// newCommandScript returns a script that runs a command on one key, even at maxmemory.
func newCommandScript(command string) *rueidis.Lua {
	return rueidis.NewLuaScript(allowOOM + `return redis.call('` + command + `', KEYS[1], unpack(ARGV))`)
}

var setScript, saddScript = newCommandScript("SET"), newCommandScript("SADD")

// headerScript creates the store's header if there is none, and returns it.
var headerScript = rueidis.NewLuaScript(allowOOM + `
redis.call('HSETNX', KEYS[1], 'format', ARGV[1])
redis.call('HSETNX', KEYS[1], 'secret', ARGV[2])
return redis.call('HMGET', KEYS[1], 'format', 'secret')`)

// serverRun is a Lua expression for the run_id of the Redis server, or an empty
// string if INFO is denied. An owner records it in the field "run", and again
// after each outage.
const serverRun = `(string.match(tostring(redis.pcall('INFO', 'server')), 'run_id:(%x+)') or '')`

// claimScript claims a journal that is still at ARGV[1], which is empty for a
// new one, and returns the new position. ARGV[2..] are the owner, the class if
// new, the lifetime, and the least epoch. Unless the server is known to be the
// one that the previous owner wrote to, writes may have been lost: even a journal
// that reads as closed may have had a later owner.
var claimScript = rueidis.NewLuaScript(allowOOM + `
if (redis.call('HGET', KEYS[1], 'at') or '') ~= ARGV[1] then return false end
local now = redis.call('TIME')
local epoch = string.format('%.0f', (now[1] * 1e6 + now[2]) * ` + strconv.Itoa(countsPerMicrosecond) + `)
if tonumber(epoch) <= tonumber(ARGV[5]) then epoch = ARGV[5] end
local at = epoch .. '-' .. epoch
local run = ` + serverRun + `
if ARGV[1] ~= '' and (run == '' or redis.call('HGET', KEYS[1], 'run') ~= run) then redis.call('HSET', KEYS[1], 'lost', 1) end
redis.call('HSET', KEYS[1], 'owner', ARGV[2], 'tracker', ARGV[2], 'at', at, 'run', run)
redis.call('HSETNX', KEYS[1], 'class', ARGV[3])
redis.call('PEXPIRE', KEYS[1], ARGV[4])
redis.call('PEXPIRE', KEYS[2], ARGV[4])
return at`)

// trackScript makes ARGV[3] the tracker of a journal that is still at ARGV[1] and
// still has the tracker ARGV[2].
var trackScript = rueidis.NewLuaScript(allowOOM + `
local state = redis.call('HMGET', KEYS[1], 'at', 'tracker')
if state[1] ~= ARGV[1] or (state[2] or '') ~= ARGV[2] then return 0 end
redis.call('HSET', KEYS[1], 'tracker', ARGV[3])
return 1`)

// The results of the write scripts.
const (
	resultWritten = iota
	resultFenced  // another node has claimed the journal
	resultLost    // Redis no longer has the write before this one
)

// writeScriptBody moves a journal from position ARGV[1] to ARGV[2], and is
// idempotent. ARGV[3..5] are a new lifetime, events and a number of fields to
// delete; those follow, and then the fields and values to set. Positions have
// equal lengths, so they compare as text.
const writeScriptBody = `
local at = redis.call('HGET', KEYS[1], 'at')
if at == ARGV[2] then return 0 end
if not at then return 2 end
if at ~= ARGV[1] then
	if at > ARGV[1] then return 1 end
	redis.call('HSET', KEYS[1], 'lost', 1)
	return 2
end
local sets = 6 + ARGV[5]
if ARGV[4] ~= '' then redis.call('XADD', KEYS[2], ARGV[2], 'e', ARGV[4]) end
redis.call('HSET', KEYS[1], 'at', ARGV[2], unpack(ARGV, sets))
if sets > 6 then redis.call('HDEL', KEYS[1], unpack(ARGV, 6, sets - 1)) end
if ARGV[3] ~= '' then
	redis.call('HSET', KEYS[1], 'run', ` + serverRun + `)
	redis.call('PEXPIRE', KEYS[1], ARGV[3])
	redis.call('PEXPIRE', KEYS[2], ARGV[3])
end
return 0`

// writeScript is run by its SHA-1 in a pipeline. [rueidis.Lua.ExecMulti] would
// load it again for each.
type writeScript struct{ source, sha string }

func newWriteScript(prefix string) *writeScript {
	return &writeScript{prefix + writeScriptBody, fmt.Sprintf("%x", sha1.Sum([]byte(prefix+writeScriptBody)))}
}

// checkHeadroom rejects a write within an eighth of maxmemory, or 16 MiB if that is less.
// So a large event that cannot fit leaves room for other journals' small ones.
const checkHeadroom = `
local info = tostring(redis.pcall('INFO', 'memory'))
local function readField(name) return tonumber(string.match(info, '\n' .. name .. ':(%d+)')) or 0 end
local limit, used = readField('maxmemory'), readField('used_memory') - readField('mem_not_counted_for_evict')
if limit > 0 and string.find(info, 'maxmemory_policy:noeviction', 1, true) and used > limit - math.min(limit / 8, 16 * 1024 * 1024) then
	return redis.error_reply('OOM the rest of maxmemory is for small events')
end`

// The scripts for a batch with events, for a piece of a split one, and for a batch with neither.
var writeEventsScript, writePieceScript, writeFieldsScript = newWriteScript(""), newWriteScript(checkHeadroom), newWriteScript(allowOOM)

// deleteEntriesScript deletes the entries ARGV[3..] of a journal whose tracker is
// ARGV[1]; the first ARGV[2] of them have an index field. It needs no fence, as
// positions are never reused.
var deleteEntriesScript = rueidis.NewLuaScript(allowOOM + `
if redis.call('HGET', KEYS[1], 'tracker') ~= ARGV[1] then return 0 end
redis.call('XDEL', KEYS[2], unpack(ARGV, 3))
for i = 3, 2 + ARGV[2] do redis.call('HDEL', KEYS[1], '` + fieldIndex + `' .. ARGV[i]) end
return 1`)

// deleteScript deletes a journal that is still in the epoch ARGV[1].
var deleteScript = rueidis.NewLuaScript(allowOOM + `
local at = redis.call('HGET', KEYS[1], 'at')
if at and at:sub(1, #ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('UNLINK', KEYS[1], KEYS[2])
return 1`)

// enqueueScript appends ARGV[1] to a queue that is shorter than ARGV[2]. The queue
// expires ARGV[3] milliseconds after its first message.
var enqueueScript = rueidis.NewLuaScript(`
if redis.call('STRLEN', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
redis.call('APPEND', KEYS[1], ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[3], 'NX')
return 1`)
