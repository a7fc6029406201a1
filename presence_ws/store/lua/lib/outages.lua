-- Takes what a node reports after an outage (core/witness.py).
--
-- report  runs: when the node was running
--#include figures

local outages = {}

function outages.take(report)
  if not report or not config.archive then return end
  silence.add_runs(report.runs)
end
