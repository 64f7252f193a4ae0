import { type Script, script } from './link.js';

/** How long an expired notice is kept for its owner, and for gates whose clocks are behind. */
export const GRACE_MS = 60_000;

/**
 * Every key of a ledger. They share one hash tag, so a script may use them all, and a cluster
 * can't lose one part of the ledger and keep the epoch.
 *
 * - `epoch`: what is known about this copy of the data.
 * - `standing`: revocations, policy versions and resets, as `GROUP\nNAME` to a number. `changes`
 *   orders them by their last change, and `groups` counts them. Every replica keeps them on disk.
 * - `data`: proofs, spends and runs. `expiry` orders them, `owned` counts them for each principal,
 *   and `open` lists the runs that a change would interrupt. `spent` orders the spends by
 *   their last change, so that every replica can keep a copy for when its home leaves the fleet.
 */
export const KEYS = 'epoch standing changes groups data expiry owned open spent'.split(' ');

/** Kept in `epoch`, and it covers every key. */
export const FORMAT = 1;

/** Numbers are formatted by hand where Lua would round them to 14 digits. */
export const PRELUDE = String.raw`
local ${KEYS.join(', ')} = unpack(KEYS)
local a = cjson.decode(ARGV[1])
local call = redis.call
local function int(n) return string.format('%.0f', n) end
local function info(section, name) return string.match(call('INFO', section), name .. ':([%w-]+)') end
local function seconds() return tonumber(call('TIME')[1]) end

local function stand(field, value)
  if call('HSET', standing, field, int(value)) == 1 then
    call('HINCRBY', groups, string.match(field, '^[^\n]*'), 1)
  end
  call('ZADD', changes, call('HINCRBY', epoch, 'serial', 1), field)
end

local function listSpend(field) call('ZADD', spent, call('HINCRBY', epoch, 'serial', 1), field) end

local function raise(field, value)
  if value > (tonumber(call('HGET', standing, field)) or -1) then stand(field, value) end
end
`;

/**
 * Nothing runs on data that is not the epoch its caller joined, on the Redis process it was on, or
 * that a newer replica has since brought to its own format.
 */
const GUARD = String.raw`
local current = call('HMGET', epoch, 'id', 'node', 'lostAt', 'spentAt', 'format')
if current[5] ~= '${FORMAT}' then return {'epoch'} end
if current[1] ~= a.epoch or current[2] ~= info('server', 'run_id') then return {'epoch'} end
local lostAt, spentAt = tonumber(current[3]), tonumber(current[4])

-- Redis's own time counts too, so that one gate's wrong clock can't clear the ledger.
local function forgetBefore() return math.min(a.now, seconds() * 1000) - ${GRACE_MS} end
`;

export function guarded(kind: 'durable' | 'plain', body: string): Script {
  return script(PRELUDE + GUARD + body, kind === 'durable');
}
