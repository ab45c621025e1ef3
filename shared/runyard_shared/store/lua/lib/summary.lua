-- A RunSummary as JSON.
--@include holds

local function group_json(run)
  local kind, id = string.match(list_of(run.groups)[1] or '', '^(%a+):(.*)$')
  return kind and (',"' .. (kind == 'race' and 'raceId' or 'parentId') .. '":' .. quote(id)) or ''
end

local function summary_json(run)
  return '{"runId":' .. quote(run._id) .. ',"agentId":' .. quote(run.agent) .. ',"status":"' .. run.status .. '"'
    .. (run.reason and (',"killReason":"' .. run.reason .. '"') or '') .. ',"queue":' .. quote(run.queue)
    .. ',"labels":' .. (run.labels or '{}') .. ',"submittedAt":' .. int(math.floor(num(run.created) / 1000))
    .. group_json(run) .. ',' .. spent_json(run) .. '}'
end
