-- Give up the worker slot until something wakes the run. The argument is the `waiting` event's data.
-- Verdicts: ok; again, if the run was woken or cancelled in the meantime. Event: waiting.
--@include owner

write_even_if_full()
return as_owner(function(run, data)
  if run.woken or stop_reason(run) then
    put(run, 'woken', nil)
    return {'again'}
  end
  emit(run, 'lifecycle', 'waiting', data)
  tell_celery(run, 'retried', ',"exception":"waiting","traceback":""')
  disown(run)
  set_status(run, 'waiting')
  set_timer(run.expires_at, 'expire', run._id)
  return {'ok'}
end)
