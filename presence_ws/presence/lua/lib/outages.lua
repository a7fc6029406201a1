-- Takes what a node reports after an outage (core/outage_report.py), and passes it to the archiver
-- (history/archiving/outages.py). A report may come twice.
--
-- report  runs: when the node was running. Only in the first report after an outage.
--         The rest is missing if the outage was too short to matter:
--         since (its last answer before the outage), running_since, at (when it sent this)
--         stays: {room, viewer, start, end, whether it began before the outage}
--         late_joins: {room, viewer} of those who had left when their call at last got through
--         dropped: stays that did not fit in the node's log
--#include erased
--#include rooms

local outages = modules.define(function(outages)
  -- Someone who came and went unseen belongs in `recent`, and in the show's total, which also
  -- counts them today.
  local function count_unseen(room, viewer, left_at)
    local record = records.open(room)
    if record.fields.known and left_at < records.number(record, 'show') then return end
    if day_of(left_at) == meta.day then figures.entered(room, {viewer}) end
    rooms.note_departure(room, viewer, math.min(left_at, now))
  end

  -- Runs after the call's batch, whose holds it relies on.
  function outages.take(report)
    if not config.archive then return end
    if report.runs then silence.add_runs(report.runs) end
    if not report.since then return end

    local silent_from, silent_until = silence.latest()
    local was_silent = silent_until - math.max(silent_from, report.since) >= silence.SHORTEST
    if report.runs then
      -- Those who left are only now in their grace period, beside those who came after them.
      if was_silent then meta.counts_unreliable = 1 end
      -- Its end has the archiver redraw the curve. The delay lets dead nodes' leases run out.
      reconcile.request(was_silent and 2 * config.renewal or 0)
    end

    -- A call that waited in a frozen Redis no longer says who is here.
    local is_fresh = now - report.at < silence.SHORTEST
    local stays = erased.without(report.stays)
    for _, stay in ipairs(stays) do
      local room, viewer, ends, continues = stay[1], stay[2], stay[4], stay[5]
      if is_fresh and ends >= report.at and call('ZSCORE', base .. 'room:' .. room, viewer) then
        stay[4] = false  -- Its viewer.left is still to come.
      elseif not continues then
        count_unseen(room, viewer, ends)
      end
    end
    shard.emit_for_archiver('stays', nil, nil, {
      since = report.since, running_since = report.running_since, dropped = report.dropped,
      silent_from = silent_from, silent_until = silent_until, was_silent = was_silent,
      stays = stays, late_joins = report.late_joins,
      late_joins_since = math.max(silent_until, report.at - silence.SHORTEST),
    })
  end
end)
