-- Redis runs a script from its first line on every call, and to define every function each time
-- would cost more than a small call's work. So a module's body runs when it is first used.
local modules = {}
do
  local bodies = {}  -- of the modules that are not loaded yet

  local function load(module)
    local body = bodies[module]
    if body then
      bodies[module] = nil
      body(setmetatable(module, nil))
    end
    return module
  end

  local UNLOADED = {__index = function(module, name) return load(module)[name] end}

  -- `body` is given the module's table to fill. It may run late or never, so it only defines.
  function modules.define(body)
    local module = setmetatable({}, UNLOADED)
    bodies[module] = body
    return module
  end

  function modules.is_loaded(module)
    return not bodies[module]
  end

  function modules.load_all()
    for module in pairs(bodies) do load(module) end
  end
end
