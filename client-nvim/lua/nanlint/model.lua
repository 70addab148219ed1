-- A `.onnx` in a buffer, as text: reading it, and following the file on disk.

local program = require('nanlint.program')

local M = {}

local POLL_MILLISECONDS = 1000
-- These files may be set to go beside the model.
-- Neovim's own reload is off too, since it knows the file's time only after a write.
local OPTIONS_OFF = { 'swapfile', 'undofile', 'autoread' }

--- @class nanlint.Model
--- @field file string
--- @field revision? string what the file was when it was last read or written
--- @field warned? string the revision that the user was told of
--- @field stamp? string
--- @field refusal? string why the file may not be written over
--- @field unreadable? boolean the buffer holds only that message
--- @field poll uv.uv_fs_poll_t

--- @type table<integer, nanlint.Model>
M.shown = {}

function M.is_binary(file)
  return file:lower():match('%.onnx$') ~= nil
end

function M.revision_of(file)
  local found = vim.uv.fs_stat(file)
  return found and ('%d %d %d.%d'):format(found.ino, found.size, found.mtime.sec, found.mtime.nsec)
end

local function group_of(buffer)
  return vim.api.nvim_create_augroup('nanlint.model.' .. buffer, {})
end

function M.forget(buffer)
  if M.shown[buffer] then
    M.shown[buffer].poll:close()
    M.shown[buffer] = nil
    vim.api.nvim_del_augroup_by_id(group_of(buffer))
  end
end

--- For a buffer that was saved under the name of a text.
function M.restore_options(buffer)
  for _, option in ipairs(OPTIONS_OFF) do
    vim.bo[buffer][option] = vim.go[option]
  end
end

--- Reads any buffer's file again, whatever it holds, and keeps each window's place.
function M.reload(buffer)
  local views = {}
  for _, window in ipairs(vim.fn.win_findbuf(buffer)) do
    views[window] = vim.api.nvim_win_call(window, vim.fn.winsaveview)
  end
  vim.api.nvim_buf_call(buffer, function()
    vim.cmd('edit!')
  end)
  for window, view in pairs(views) do
    vim.api.nvim_win_call(window, function()
      vim.fn.winrestview(view)
    end)
  end
end

local function check(buffer)
  local model = M.shown[buffer]
  local now = model and M.revision_of(model.file)
  if not model or now == model.revision or (now or 'gone') == model.warned then
    return
  end
  local name = vim.fn.fnamemodify(model.file, ':~:.')
  if now and not vim.bo[buffer].modified then
    -- The command-line window allows no `:edit`. Leaving it enters a buffer, which checks again.
    return vim.fn.getcmdwintype() == '' and M.reload(buffer)
  end
  model.warned = now or 'gone'
  local advice = ' changed on disk: :e! loads it and drops your edits, :w! writes over it if its weights are the same'
  vim.notify(name .. (now and advice or ' is no longer on disk'), vim.log.levels.WARN)
end

--- Makes a buffer stand for a binary.
--- @return nanlint.Model
function M.adopt(buffer, file)
  M.forget(buffer)
  local model = { file = file, revision = M.revision_of(file), poll = assert(vim.uv.new_fs_poll()) }
  M.shown[buffer] = model
  for _, option in ipairs(OPTIONS_OFF) do
    vim.bo[buffer][option] = false
  end
  local check_soon = vim.schedule_wrap(function()
    check(buffer)
  end)
  model.poll:start(file, POLL_MILLISECONDS, check_soon)
  local group = group_of(buffer)
  local function on(events, callback)
    vim.api.nvim_create_autocmd(events, { group = group, buffer = buffer, nested = true, callback = callback })
  end
  on({ 'BufEnter', 'FocusGained', 'FileChangedShell' }, check_soon)
  on('BufWriteCmd', function(event)
    -- The plugin's own handler takes the binaries.
    if not M.is_binary(event.match) then
      require('nanlint.writing').write(event)
    end
  end)
  on('BufUnload', function()
    M.forget(buffer)
  end)
  return model
end

local function fill(buffer, text)
  local options = vim.bo[buffer]
  local levels = options.undolevels
  options.modifiable, options.readonly, options.undolevels = true, false, -1
  vim.api.nvim_buf_set_lines(buffer, 0, -1, false, vim.split((text:gsub('\n$', '')), '\n'))
  options.undolevels, options.modified = levels, false
end

--- For BufReadCmd.
function M.read(event)
  local buffer, file = event.buf, vim.api.nvim_buf_get_name(event.buf)
  local model = M.adopt(buffer, file)
  local options = vim.bo[buffer]
  local readonly = options.readonly and not vim.b[buffer].nanlint_locked
  if model.revision then
    vim.api.nvim_echo({ { ('Opening %s...'):format(vim.fs.basename(file)) } }, false, {})
    vim.cmd.redraw()
    local opened, cause = program.buffer({ 'open', file })
    if not opened then
      vim.notify(cause, vim.log.levels.WARN)
      opened = { text = ('# ' .. cause):gsub('\n', '\n# '), warnings = { cause } }
    elseif #opened.warnings == 0 then
      vim.api.nvim_echo({}, false, {})
    end
    fill(buffer, opened.text)
    model.stamp = opened.stamp
    model.refusal = not opened.writable and (opened.warnings[1] or 'it is read-only') or nil
    model.unreadable = model.refusal and not ('\n' .. opened.text):find('\n[^#\n]')
  end
  vim.b[buffer].nanlint_locked = model.refusal ~= nil
  options.readonly, options.modifiable = readonly or model.refusal ~= nil, not model.unreadable
  -- The server has nothing to say of a message.
  options.filetype = model.unreadable and 'conf' or 'onnxtxt'
end

return M
