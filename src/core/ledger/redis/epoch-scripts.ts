import { MAX_POLICIES } from '../versions.js';
import { script } from './link.js';
import { FORMAT, guarded, PRELUDE } from './prelude.js';

/**
 * Finds the epoch, or begins one. Data on another Redis process than before may be an old
 * snapshot, so it counts as lost. The exception is a replica that was promoted: it was running
 * before the old primary was last heard of, and with WAIT it has every write that counted.
 */
export const JOIN = script(
  `${PRELUDE}
if info('memory', 'maxmemory') ~= '0' and info('memory', 'maxmemory_policy') ~= 'noeviction' then
  return {'evicts'}
end
local node = info('server', 'run_id')
local id, was, lostAt, heard, format =
  unpack(call('HMGET', epoch, 'id', 'node', 'lostAt', 'heard', 'format'))
if id and format ~= '${FORMAT}' then return {'format'} end

local lost
if not id then
  lost = a.known ~= '' or a.emptyIsLost
elseif was ~= node then
  local started = seconds() - tonumber(info('server', 'uptime_in_seconds'))
  lost = not (a.waits and started + 1 < tonumber(heard))
end
-- A gate with a new home took an emptied Redis for a new one, and this gate knows better.
if id and not lostAt and a.known ~= '' and a.known ~= id then lost = true end

if lost or not id then
  id = a.fresh
  call('UNLINK', data, expiry, owned, open, spent)
  call('HSET', epoch, 'id', id, 'format', ${FORMAT})
  if lost then call('HSET', epoch, 'lostAt', int(a.now), 'spentAt', int(a.now)) end
end
-- Data that was stored before there was a list of spends gets one.
if call('HSETNX', epoch, 'spendsListed', 1) == 1 then
  for _, field in ipairs(call('HKEYS', data)) do
    if string.sub(field, 1, 6) == 'spend:' then listSpend(field) end
  end
end
call('HSET', epoch, 'node', node, 'heard', seconds())
return {'ok', id, call('HGET', epoch, 'lostAt') or ''}`,
  true,
);

/** Merges in rows from a replica's disk. The higher value is always the stricter one. */
export const RAISE = guarded(
  'durable',
  `for _, row in ipairs(a.rows) do raise(row[1], row[2]) end
return {'ok'}`,
);

/** What changed after a serial, in `standing` and among the spends: each as serial, field and value. */
export const PULL = guarded(
  'plain',
  `call('HSET', epoch, 'heard', seconds())
if a.window > (tonumber(call('HGET', epoch, 'window')) or 0) then
  call('HSET', epoch, 'window', int(a.window))
end
local function changed(order, values, after)
  local rows = {}
  local page = call('ZRANGEBYSCORE', order, '(' .. int(after), '+inf', 'WITHSCORES', 'LIMIT', 0, a.limit)
  for i = 1, #page, 2 do rows[#rows + 1] = {page[i + 1], page[i], call('HGET', values, page[i]) or ''} end
  return rows
end
return {'ok', changed(changes, standing, a.after), changed(spent, data, a.afterSpend)}`,
);

export const STATUS = guarded(
  'plain',
  `return {'ok', a.epoch, current[3] or '', current[4] or '', call('HGET', epoch, 'window') or '0'}`,
);

/** Fails as a call's write would: on a full or read-only Redis, or with too few replicas. */
export const TRY_WRITE = guarded(
  'durable',
  `call('HSET', epoch, 'heard', seconds())
return {'ok', current[4] or ''}`,
);

export const RESET_BUDGETS = guarded(
  'durable',
  `if not spentAt then return {'none'} end
call('HDEL', epoch, 'spentAt')
stand(a.field, a.now)
return {'ok'}`,
);

export const READ_STANDING = guarded(
  'plain',
  `return {'ok', unpack(call('HMGET', standing, unpack(a.fields)))}`,
);

export const NOTE_POLICY = guarded(
  'durable',
  String.raw`local highest = call('HGET', standing, a.field)
local others = tonumber(call('HGET', groups, string.match(a.field, '^[^\n]*'))) or 0
if not highest and others >= ${MAX_POLICIES} then return {'full'} end
raise(a.field, a.version)
return {'ok', highest or '0'}`,
);

export const RESET_POLICY = guarded(
  'durable',
  `for _, field in ipairs(a.fields) do
  if (tonumber(call('HGET', standing, field)) or 0) > a.to then stand(field, a.to) end
end
stand(a.record, a.now)
return {'ok'}`,
);
