-- What follows from a transition. A script does a bounded number of chores itself and leaves the
-- rest in Redis for the workers. A timer is a chore with a due time.
--@include records

local CHORES_PER_SCRIPT = 64
local handlers, chores, queued_chores = {}, {}, {}

-- Names hold no control characters, so a line break can separate the parts.
local function chore_text(...)
  return table.concat({...}, '\n')
end

local function queue_chore(text)
  if not queued_chores[text] then
    queued_chores[text] = true
    chores[#chores + 1] = text
  end
end

local function later(...)
  queue_chore(chore_text(...))
end

local function set_timer(due, ...)
  redis.call('ZADD', key('due'), due, chore_text(...))
end

local function clear_timer(...)
  redis.call('ZREM', key('due'), chore_text(...))
end

local function do_chores()
  local done = 0
  while chores[done + 1] and done < CHORES_PER_SCRIPT do
    done = done + 1
    local parts = {}
    for part in string.gmatch(chores[done], '[^\n]+') do parts[#parts + 1] = part end
    queued_chores[chores[done]] = nil
    local handler = handlers[parts[1]]
    if handler then
      handler(unpack(parts, 2))
    else
      -- A newer release queued it, and a newer worker will come.
      set_timer(NOW + 1000, chores[done])
    end
  end
  for i = done + 1, #chores do redis.call('RPUSH', key('chores'), chores[i]) end
end

-- Every script that writes returns through here.
local function conclude(reply)
  do_chores()
  save_records()
  return reply
end
