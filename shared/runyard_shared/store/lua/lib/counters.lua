-- Fleet-wide counts for metrics. They go when the last ended run has, which readers take for a reset.
--@include base

-- Labels such as a model's name come from users, and must not grow without bound.
local MOST_COUNTERS = 400

local function count(name, label, amount)
  local counters, field = key('counters'), name .. '\n' .. label
  if amount <= 0 or redis.call('HINCRBY', counters, field, amount) > amount then return end
  if name ~= 'ended' and name ~= 'resumes' and redis.call('HLEN', counters) > MOST_COUNTERS then
    redis.call('HDEL', counters, field)
    redis.call('HINCRBY', counters, name .. '\nother', amount)
  end
end

local function keep_counters(ms)
  if redis.call('PTTL', key('counters')) < ms then redis.call('PEXPIRE', key('counters'), ms) end
end
