-- A provider profile's limits, for one key, across the fleet: a sliding window and permits.
--@include records

-- A second longer than a minute, since a request reaches the provider a little after its grant.
local WINDOW_MS = 61000

local function is_metered(limit)
  return limit.requests or limit.tokens or limit.concurrent
end

local function tokens_of(entry)
  return num(string.match(entry, '^%d+'))
end

local function trim_window(limit, state)
  local window = key('window', limit.id)
  for _, entry in ipairs(redis.call('ZRANGEBYSCORE', window, '-inf', NOW - WINDOW_MS, 'LIMIT', 0, 64)) do
    redis.call('ZREM', window, entry)
    add(state, 'tokens', -tokens_of(entry))
  end
  local entries = redis.call('ZCARD', window)
  if entries == 0 then put(state, 'tokens', nil) end
  return entries
end

-- Whether a call must wait, and until when if time alone will mend it.
local function limit_blocks(limit, tokens)
  if not is_metered(limit) then return false end
  local state = record(key('limit', limit.id))
  local entries = trim_window(limit, state)
  -- A call larger than a whole minute's tokens goes alone, or it would never go.
  if entries > 0 and ((limit.requests and entries >= limit.requests)
      or (limit.tokens and num(state.tokens) + tokens > limit.tokens)) then
    return true, num(redis.call('ZRANGE', key('window', limit.id), 0, 0, 'WITHSCORES')[2]) + WINDOW_MS
  end
  return limit.concurrent ~= nil and num(state.permits) >= limit.concurrent
end

local function enter_window(limit, state, entry, at)
  redis.call('ZADD', key('window', limit.id), at, entry)
  redis.call('PEXPIRE', key('window', limit.id), WINDOW_MS)
  add(state, 'tokens', tokens_of(entry))
end

local function take_permit(limit, entry)
  local state = record(key('limit', limit.id))
  add(state, 'permits', 1)
  persist(state)
  if limit.requests or limit.tokens then enter_window(limit, state, entry, NOW) end
end

-- `used` replaces the tokens held in the window. Nil means that the request was never sent.
local function return_permit(limit, entry, at, used)
  local state = record(key('limit', limit.id))
  put(state, 'permits', math.max(0, num(state.permits) - 1))
  if redis.call('ZREM', key('window', limit.id), entry) == 1 then
    add(state, 'tokens', -tokens_of(entry))
    if used then enter_window(limit, state, int(used) .. string.match(entry, ':.*'), at) end
  end
  if state.permits == 0 then expire(state, WINDOW_MS) end
end

-- Providers limit each model apart, so a 429 pauses only the model that gave it.
local function cool_down(limit_and_model, ms)
  if redis.call('PTTL', key('cooldown', limit_and_model)) < ms then
    redis.call('SET', key('cooldown', limit_and_model), 1, 'PX', ms)
  end
end
