-- Moving a running run back to the queue, because its worker is stopping or has died.
--@include finalize

local CRASHES_TO_SUSPECT = 2
local CRASHES_TO_END = 5

-- `why` is 'handover' or 'crash'.
local function requeue(run, why)
  if stop_reason(run) then return finalize(run, {}) end
  if why == 'crash' and run.inside then add(run, 'crashes', 1) end
  if num(run.crashes) >= CRASHES_TO_END then
    local message = 'A worker process died ' .. CRASHES_TO_END .. ' times in a row while this run was inside '
      .. run.inside .. '. Make sure that it does not end, block or exhaust the process.'
    return finalize(run, {reason = 'error', error = error_fields('worker_crashed', message)})
  end
  leave_lines(run)
  settle_by_estimate(run)
  tell_celery(run, 'retried', ',"exception":"' .. why .. '","traceback":""')
  disown(run)
  put(run, 'moved', why)
  set_status(run, 'queued')
  send_message(run, RESUME_PRIORITY)
end
