-- Runs the nanlint program: the one that the server's configuration names.

local M = {}

--- On PATH, or where uv and pipx install: an editor that was not started from a shell often lacks that folder.
function M.default()
  local tool = vim.fs.normalize('~/.local/bin/nanlint')
  return vim.fn.executable('nanlint') == 0 and vim.fn.executable(tool) == 1 and tool or 'nanlint'
end

--- @return string[] command, table options for vim.system
local function configured()
  local config = vim.lsp.config.nanlint or {}
  local words = type(config.cmd) == 'table' and config.cmd or { M.default() }
  local command = vim.tbl_filter(function(word)
    return word ~= '--stdio'
  end, words)
  return command, { cwd = config.cmd_cwd, env = config.cmd_env }
end

--- @return string? what to tell the user, if the program is not there
function M.missing()
  local program = configured()[1]
  if vim.fn.executable(program) == 0 then
    return program
      .. ' is not a program: run `uv tool install .` or `pipx install .` in a clone of nanlint,'
      .. " or set cmd in vim.lsp.config('nanlint')"
  end
end

--- Waits for it, since `:wq` must know whether the write went well. CTRL-C stops it.
--- @param arguments string[]
--- @param input? string
--- @return string? output, string? cause, integer? status
function M.run(arguments, input)
  local missing = M.missing()
  if missing then
    return nil, missing
  end
  local command, options = configured()
  local done
  options.stdin = input
  local started, process = pcall(vim.system, vim.list_extend(command, arguments), options, function(result)
    done = result
  end)
  if not started then
    return nil, tostring(process)
  end
  local function ended()
    return done ~= nil
  end
  -- Only fast events, so that nothing changes the buffer or the window meanwhile.
  if not vim.wait(2 ^ 31 - 1, ended, 10, true) then
    process:kill('sigint')
    process:wait(5000)
    return nil, 'interrupted'
  end
  if done.code == 0 and done.signal == 0 then
    return done.stdout, vim.trim(done.stderr)
  end
  local cause = vim.trim(done.stderr):gsub('^nanlint: ', ''):gsub('^error: ', '')
  return nil, cause ~= '' and cause or ('nanlint ended with status %d, signal %d'):format(done.code, done.signal), done.code
end

--- `nanlint buffer`, with its answer decoded.
--- @return { text: string?, stamp: string, writable: boolean?, warnings: string[] }?, string? cause, integer? status
function M.buffer(arguments, input)
  local output, cause, status = M.run({ 'buffer', unpack(arguments) }, input)
  if not output then
    return nil, cause, status
  end
  local decoded, answer = pcall(vim.json.decode, output)
  if not (decoded and type(answer) == 'table' and answer.version == 1) then
    return nil, 'the nanlint program and this plugin are not of the same release'
  end
  for _, warning in ipairs(answer.warnings) do
    vim.notify(warning, vim.log.levels.WARN)
  end
  return answer
end

return M
