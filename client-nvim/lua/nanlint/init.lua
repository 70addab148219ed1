local models = require('nanlint.model')
local program = require('nanlint.program')
local report = require('nanlint.report')

local M = {}

local WATCH_MILLISECONDS = 200

local function complain(message)
  vim.notify(message, vim.log.levels.ERROR)
end

--- Pending edits are sent first only for a real buffer number.
local function numbered(buffer)
  return buffer == 0 and vim.api.nvim_get_current_buf() or buffer
end

local function name_of(buffer)
  local name = vim.fs.basename(vim.api.nvim_buf_get_name(buffer))
  return name ~= '' and name or 'untitled'
end

--- Calls the handler once: with an error, with a result, or with neither if the request was cancelled.
local function execute(command, buffer, options, handler)
  local client = vim.lsp.get_clients({ bufnr = buffer, name = 'nanlint' })[1]
  if not client then
    return handler({ message = program.missing() or 'nanlint is not attached to this buffer: see :checkhealth vim.lsp' })
  end
  local timer = assert(vim.uv.new_timer())
  local function answer(err, result)
    if not timer:is_closing() then
      timer:close()
      handler(err, result)
    end
  end
  local params = { command = command, arguments = { vim.uri_from_bufnr(buffer), options } }
  local _, id = client:request('workspace/executeCommand', params, answer, buffer)
  -- Neovim calls no handler when a request is cancelled, or when the server ends.
  local function watch()
    if client:is_stopped() then
      answer({ message = 'the server has ended' })
    elseif not client.requests[id] then
      vim.schedule(answer)
    end
  end
  timer:start(WATCH_MILLISECONDS, WATCH_MILLISECONDS, vim.schedule_wrap(watch))
end

--- The loaded buffer that shows a file.
function M.buffer_of(file)
  return vim.iter(vim.api.nvim_list_bufs()):find(function(buffer)
    return vim.api.nvim_buf_is_loaded(buffer) and vim.fn.resolve(vim.api.nvim_buf_get_name(buffer)) == vim.fn.resolve(file)
  end)
end

--- Call it before a file is written over. Gives a function that shows the new file, unless it was edited meanwhile.
local function replacing(file)
  local buffer = M.buffer_of(file)
  local tick = buffer and vim.b[buffer].changedtick
  return function()
    if buffer and vim.api.nvim_buf_is_loaded(buffer) and vim.b[buffer].changedtick == tick then
      models.reload(buffer)
    end
  end
end

--- Runs a server command on a buffer, saved or not, and shows its report.
--- @param command 'nanlint.parity'|'nanlint.probe'|'nanlint.halve'
--- @param buffer integer 0 for the current one
--- @param options? table named as the command line's flags, with underscores
function M.run(command, buffer, options)
  buffer = numbered(buffer)
  options = vim.tbl_extend('force', options or {}, { page = true })
  local output = type(options.output) == 'string' and options.output:match('^file:.*')
  local show_output = output and replacing(vim.uri_to_fname(output))
  local run = report.begin((command:gsub('^nanlint%.', '')), name_of(buffer))
  execute(command, buffer, options, function(err, result)
    if show_output and result and type(result.output) == 'string' then
      show_output()
    end
    report.finish(run, err, result)
  end)
end

--- Opens the picture of a buffer's findings in the browser.
function M.picture(buffer)
  buffer = numbered(buffer)
  local name = name_of(buffer)
  execute('nanlint.picture', buffer, { page = true }, function(err, result)
    if result then
      report.browse('check', name, result.page)
    elseif err then
      complain(err.message)
    end
  end)
end

--- Applies every safe fix. The server says why, if there is none.
function M.fix_all(buffer)
  execute('nanlint.applyFixes', numbered(buffer), nil, function(err)
    return err and complain(err.message)
  end)
end

--- Writes a buffer, saved or not, to a `.onnx` or a `.onnxtxt`.
function M.convert(buffer, target)
  local show_target = replacing(target)
  local saved, cause = require('nanlint.writing').save(numbered(buffer), target)
  local name = vim.fn.fnamemodify(target, ':~:.')
  if not saved then
    return complain(('%s is not written: %s'):format(name, cause))
  end
  show_target()
  vim.notify('Wrote ' .. name)
end

--- Opens the page of the rule that fired on the cursor's line, the nearest to the cursor.
function M.show_rule()
  local line, column = unpack(vim.api.nvim_win_get_cursor(0))
  local page, nearest
  for _, diagnostic in ipairs(vim.diagnostic.get(0, { lnum = line - 1 })) do
    local link = diagnostic.source == 'nanlint' and vim.tbl_get(diagnostic, 'user_data', 'lsp', 'codeDescription', 'href')
    local distance = math.max(diagnostic.col - column, column - diagnostic.end_col + 1, 0)
    if link and distance < (nearest or math.huge) then
      page, nearest = vim.uri_to_fname(link), distance
    end
  end
  if not page then
    return complain('nanlint has no finding on this line')
  end
  vim.cmd.sview(vim.fn.fnameescape(page))
end

--- Stops every command that is running.
function M.cancel()
  for _, client in ipairs(vim.lsp.get_clients({ name = 'nanlint' })) do
    for id, request in pairs(client.requests) do
      if request.method == 'workspace/executeCommand' and request.type == 'pending' then
        client:cancel_request(id)
      end
    end
  end
end

return M
