import { MAX_PER_PRINCIPAL } from '../budgets.js';
import { guarded } from './prelude.js';

/*
 * These decide, so that a claim takes one round trip however many gates contend. A refusal comes
 * with the state that caused it, and the rules that the embedded ledger uses put it into words.
 * A field of `data` is `OWNER/NAME`. Spends are `EXPIRY:AMOUNT ` repeated, and a run is JSON.
 */
const DATA = String.raw`
local function ownerOf(field) return string.match(field, '^[^/]*') end
local function runAt(field)
  local text = call('HGET', data, field)
  return text and cjson.decode(text)
end

local function unlist(field)
  local run = string.sub(field, 1, 4) == 'run:' and runAt(field)
  for _, mark in ipairs(run and run.marks or {}) do call('ZREM', open, mark .. field) end
end

local function put(field, text, expiresAt)
  if call('HSET', data, field, text) == 1 then call('HINCRBY', owned, ownerOf(field), 1) end
  call('ZADD', expiry, int(expiresAt), field)
end

local function putRun(field, run, isOpen)
  unlist(field)
  put(field, cjson.encode(run), run.expiresAt)
  for _, mark in ipairs(isOpen and run.marks or {}) do call('ZADD', open, 0, mark .. field) end
end

local function liveParts(field)
  local parts, total = {}, 0
  for at, amount in string.gmatch(call('HGET', data, field) or '', '(%d+):(%d+)') do
    if tonumber(at) > a.now then
      parts[at] = tonumber(amount)
      total = total + parts[at]
    end
  end
  return parts, total
end

local function addSpend(spend, parts)
  local text, latest = {}, 0
  parts[int(spend.expiresAt)] = (parts[int(spend.expiresAt)] or 0) + spend.amount
  for at, amount in pairs(parts) do
    text[#text + 1] = at .. ':' .. int(amount)
    latest = math.max(latest, tonumber(at))
  end
  put(spend.field, table.concat(text, ' '), latest)
  listSpend(spend.field)
end

local function sweep(limit)
  for _, field in ipairs(call('ZRANGEBYSCORE', expiry, '-inf', int(forgetBefore()), 'LIMIT', 0, limit)) do
    unlist(field)
    call('HDEL', data, field)
    call('ZREM', expiry, field)
    call('ZREM', spent, field)
    if call('HINCRBY', owned, ownerOf(field), -1) <= 0 then call('HDEL', owned, ownerOf(field)) end
  end
end

local function interrupt()
  for _, mark in ipairs(a.reach) do
    for _, listed in ipairs(call('ZRANGEBYLEX', open, '[' .. mark, '(' .. mark .. '\255')) do
      local field = string.match(listed, '^[^|]*|(.*)$')
      local run = runAt(field)
      if run and run.call ~= a.call then
        run.state = 'interrupted'
        putRun(field, run, false)
      end
    end
  end
end

local function state(status)
  local reply = {status, spentAt and int(spentAt) or ''}
  for _, step in ipairs(a.steps) do reply[#reply + 1] = call('HGET', data, step.field) or '' end
  for _, charge in ipairs(a.charges) do reply[#reply + 1] = call('HGET', data, charge.field) or '' end
  return reply
end
`;

export const USE_PROOF = guarded(
  'durable',
  `${DATA}
sweep(10)
if call('HEXISTS', data, a.field) == 1 or (lostAt and a.madeAt and a.madeAt < lostAt) then
  return {'used'}
end
put(a.field, '', a.expiresAt)
return {'ok'}`,
);

export const PROGRESS = guarded('plain', `${DATA} return state('ok')`);

export const CONSUME = guarded(
  'durable',
  String.raw`${DATA}
sweep(10 + #a.steps + #a.charges)
local adding = {}
local function isFull(field)
  if call('HEXISTS', data, field) == 1 then return false end
  local owner = ownerOf(field)
  adding[owner] = (adding[owner] or tonumber(call('HGET', owned, owner)) or 0) + 1
  return adding[owner] > ${MAX_PER_PRINCIPAL}
end

for _, step in ipairs(a.steps) do
  local run, next = runAt(step.field), step.run
  local follows = step.begins or (next.index > 0 and run and run.expiresAt > a.now
    and run.index == next.index - 1 and run.state == 'succeeded' and run.same == next.same
    and run.chain == step.after)
  if not follows then return state('refused') end
  if isFull(step.field) then return {'runs'} end
end

local live = {}
for _, charge in ipairs(a.charges) do
  if spentAt and charge.amount > 0 and spentAt + charge.windowMs > a.now then
    return state('refused')
  end
  local parts, total = liveParts(charge.field)
  if total + charge.amount > charge.limit then return state('refused') end
  if charge.ofHost and isFull(charge.field) then return {'spends'} end
  live[charge.field] = parts
end

for _, step in ipairs(a.steps) do putRun(step.field, step.run, step.open) end
for _, spend in ipairs(a.spends) do addSpend(spend, live[spend.field]) end
interrupt()
return {'ok'}`,
);

/** Records what was spent outside the fleet, whatever the limits. */
export const ADD_SPENDS = guarded(
  'durable',
  `${DATA}
for _, spend in ipairs(a.spends) do addSpend(spend, (liveParts(spend.field))) end
return {'ok'}`,
);

export const SETTLE = guarded(
  'durable',
  `${DATA}
for _, step in ipairs(a.steps) do
  local run = runAt(step.field)
  if run and run.call == a.call and run.state == 'running' then
    run.state, run.expiresAt = a.state, step.expiresAt
    putRun(step.field, run, step.open)
  end
end
interrupt()
return {'ok'}`,
);
