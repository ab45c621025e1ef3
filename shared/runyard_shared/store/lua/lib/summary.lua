-- A RunSummary as JSON.
--@include holds

local function summary_json(run)
  return '{"runId":' .. quote(run._id) .. ',"agentId":' .. quote(run.agent) .. ',"status":"' .. run.status .. '"'
    .. (run.reason and (',"killReason":"' .. run.reason .. '"') or '') .. ',"queue":' .. quote(run.queue)
    .. ',"labels":' .. (run.labels or '{}') .. ',"submittedAt":' .. int(math.floor(num(run.created) / 1000))
    .. ',' .. spent_json(run) .. '}'
end
