-- Moving a running run back to the queue, because its worker is stopping or has died.
--@include finalize

local CRASHES_TO_SUSPECT = 2
local CRASHES_TO_END = 5
-- For a run that kills workers from somewhere that it does not announce, such as an observer.
local STALLS_TO_END = 20

-- Counts a crash. Returns why the run must end, if it must.
local function blame(run)
  add(run, 'stalls', 1)
  if run.inside then
    add(run, 'crashes', 1)
    put(run, 'crashed_in', run.inside)
    if run.crashes >= CRASHES_TO_END then
      return 'A worker process died ' .. CRASHES_TO_END .. ' times in a row while this run was inside '
        .. run.inside .. '. Make sure that it does not end, block or exhaust the process.'
    end
  end
  return run.stalls >= STALLS_TO_END and ('The run lost its worker ' .. STALLS_TO_END .. ' times without finishing a step.')
end

-- `why` is 'handover' or 'crash'.
local function requeue(run, why)
  if stop_reason(run) then return finalize(run, {}) end
  local verdict = why == 'crash' and blame(run)
  if verdict then return finalize(run, {reason = 'error', error = error_fields('worker_crashed', verdict)}) end
  leave_lines(run)
  settle_by_estimate(run)
  tell_celery(run, 'retried', ',"exception":"' .. why .. '","traceback":""')
  disown(run)
  put(run, 'moved', why)
  set_status(run, 'queued')
  send_message(run, RESUME_PRIORITY)
end
