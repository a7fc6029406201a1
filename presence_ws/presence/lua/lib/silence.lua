-- Times in which nobody called a shard, and whether nodes were running all the same.
--
-- These are further fields of the meta hash, read only around an outage:
--   silent_from, silent_until  the latest silence. A shard with no data was silent from 0.
--   runs                       JSON: the start and end of each stretch in which some node ran
--#include shard

-- Nodes that outlive a silence this long have all noticed it, and are back within as long again.
-- The number is NOTICE in core/outage_report.py.
local silence = {SHORTEST = config.renewal + 4000}
do
  local RUNS_KEPT = 32

  function silence.latest()
    local fields = call('HMGET', KEYS[1], 'silent_from', 'silent_until')
    return tonumber(fields[1]) or 0, tonumber(fields[2]) or 0
  end

  local function stored_runs()
    return cjson.decode(call('HGET', KEYS[1], 'runs') or '[]')
  end

  -- Overlapping runs merge, so the list does not grow with the nodes.
  function silence.add_runs(added)
    local all, runs = stored_runs(), {}
    for _, run in ipairs(added) do all[#all + 1] = run end
    table.sort(all, function(a, b) return a[1] < b[1] end)
    for _, run in ipairs(all) do
      local last = runs[#runs]
      if last and run[1] <= last[2] then
        last[2] = math.max(last[2], run[2])
      else
        runs[#runs + 1] = run
      end
    end
    call('HSET', KEYS[1], 'runs', cjson.encode({unpack(runs, math.max(1, #runs - RUNS_KEPT + 1))}))
  end

  -- For the archiver; see Uptime in store/uptime.py.
  function silence.uptime()
    local _, resumed_at = silence.latest()
    return {stored_runs(), resumed_at, silence.SHORTEST}
  end

  local from = stored.last_call_at or 0
  if config.archive and now - from >= silence.SHORTEST then
    table.insert(shard.before_commit, function()
      -- A Redis that answers for a moment and fails again has had one outage.
      local earlier_from, earlier_until = silence.latest()
      if from - earlier_until < config.renewal then from = earlier_from end
      call('HSET', KEYS[1], 'silent_from', digits(from), 'silent_until', digits(now))
    end)
  end
end
