-- Pages of a sorted set that start from a position, so that comings and goings skip nobody.
--#include base

local paging = {}
on_demand(function()
  -- Redis orders names by their bytes, but Lua's < follows the server's locale.
  local function is_before(name, other)
    for i = 1, math.min(#name, #other) do
      local difference = string.byte(name, i) - string.byte(other, i)
      if difference ~= 0 then return difference < 0 end
    end
    return #name < #other
  end

  -- How many members come before that position, or with `inclusive` are at it too. Thousands may
  -- share a score, so the name is found among them by bisection.
  local function rank_of(key, score, name, inclusive)
    local low, high = call('ZCOUNT', key, '-inf', '(' .. score), call('ZCOUNT', key, '-inf', score)
    while low < high do
      local middle = math.floor((low + high) / 2)
      local other = call('ZRANGE', key, digits(middle), digits(middle))[1]
      if is_before(other, name) or (inclusive and other == name) then
        low = middle + 1
      else
        high = middle
      end
    end
    return low
  end

  -- page    limit; newest: from the highest score down
  --         after: {score, name}, which need not be there
  --         least, beyond: only scores from the first, and under the second. Scores are text.
  -- result  name, score, name, ...
  function paging.read(key, page)
    local first = page.least and call('ZCOUNT', key, '-inf', '(' .. page.least) or 0
    local stop = call('ZCOUNT', key, '-inf', page.beyond and '(' .. page.beyond or '+inf')
    local edge = page.after and rank_of(key, page.after[1], page.after[2], not page.newest)
    if not page.newest then
      first = math.max(first, edge or 0)
      stop = math.min(stop, first + page.limit)
      if first >= stop then return NONE end
      return call('ZRANGE', key, digits(first), digits(stop - 1), 'WITHSCORES')
    end
    stop = math.min(stop, edge or stop)
    first = math.max(first, stop - page.limit)
    if first >= stop then return NONE end
    -- Ranks from the top are counted from the end of that order.
    return call('ZRANGE', key, digits(-stop), digits(-first - 1), 'REV', 'WITHSCORES')
  end
end)
