-- Writes a buffer to a `.onnx`, and the buffer of a `.onnx` to any file.

local models = require('nanlint.model')
local program = require('nanlint.program')

local M = {}

local CHANGED_ON_DISK = 3

local function short(file)
  return vim.fn.fnamemodify(file, ':~:.')
end

local function lines_of(buffer)
  return vim.api.nvim_buf_get_lines(buffer, 0, -1, false)
end

--- The file that a buffer's text came from, where its weights are. `:saveas` has renamed the buffer by now.
local function origin_of(buffer)
  local model = models.shown[buffer]
  local origin = model and model.file or vim.b[buffer].nanlint_former_name or vim.api.nvim_buf_get_name(buffer)
  return vim.uv.fs_stat(origin) and origin or nil
end

--- Writes a buffer through the program, as a binary or as a text with its weights beside it.
--- @return { stamp: string }? saved, string? cause
function M.save(buffer, target, force)
  local model = models.shown[buffer]
  if model and model.refusal and (model.unreadable or model.file == target) then
    return nil, model.refusal
  end
  local changed = 'it changed on disk since it was read (add ! to write over it, or :e! to load it)'
  local arguments = { 'save', target }
  local origin = origin_of(buffer)
  if origin then
    table.insert(arguments, '--origin=' .. origin)
  end
  if model and model.file == target and not force and vim.uv.fs_stat(target) then
    if not model.stamp then
      return nil, changed
    end
    table.insert(arguments, '--stamp=' .. model.stamp)
  end
  local saved, cause, status = program.buffer(arguments, table.concat(lines_of(buffer), '\n') .. '\n')
  return saved, status == CHANGED_ON_DISK and changed or cause
end

--- The way to keep a text that cannot be a model, so it is written even if the program fails.
--- @return boolean? written, string? cause
local function save_text(buffer, target)
  if target:lower():match('%.onnxte?xt$') then
    local saved, cause = M.save(buffer, target)
    if saved then
      return true
    end
    local warning = '%s holds the text as it is, with no copy of the weights: %s'
    vim.notify(warning:format(short(target), cause), vim.log.levels.WARN)
  end
  local written, cause = pcall(vim.fn.writefile, lines_of(buffer), target)
  return written or nil, not written and tostring(cause) or nil
end

local function announce(event, target)
  vim.cmd.doautocmd({ '<nomodeline>', event, vim.fn.fnameescape(target), mods = { silent = true } })
end

--- For another file than the buffer's, Neovim looks at 'modified' only with this flag. Without it, `:wq! other.onnx` quits.
local function count_as_failed()
  local flags = vim.o.cpoptions
  if not flags:find('+', 1, true) then
    vim.o.cpoptions = flags .. '+'
    vim.schedule(function()
      vim.o.cpoptions = flags
    end)
  end
end

--- For BufWriteCmd. A refusal leaves the buffer modified, which is what stops `:wq`.
function M.write(event)
  local buffer, target, force = event.buf, vim.fn.fnamemodify(event.match, ':p'), vim.v.cmdbang == 1
  local name = vim.api.nvim_buf_get_name(buffer)
  local own = name ~= '' and vim.fn.resolve(name) == vim.fn.resolve(target)
  target = own and name or target
  announce('BufWritePre', target)
  local saved, cause
  if models.is_binary(target) then
    saved, cause = M.save(buffer, target, force)
  else
    saved, cause = save_text(buffer, target)
  end
  if not saved then
    count_as_failed()
    return vim.api.nvim_echo({ { ('%s is not written: %s'):format(short(target), cause) } }, true, { err = true })
  end
  local model = models.shown[buffer]
  local renamed = own and not (model and model.file == target)
  if own then
    vim.bo[buffer].modified = false
    vim.b[buffer].nanlint_former_name = nil
  end
  if own and not renamed then
    model.stamp, model.revision = saved.stamp, models.revision_of(target)
  end
  vim.api.nvim_echo({ { ('"%s" written'):format(short(target)) } }, false, {})
  announce('BufWritePost', target)
  if renamed then
    -- The text still points at the weights of the old file.
    models.forget(buffer)
    if model and not models.is_binary(target) then
      models.restore_options(buffer)
    end
    vim.schedule(function()
      if vim.api.nvim_buf_is_loaded(buffer) and not vim.bo[buffer].modified then
        models.reload(buffer)
      end
    end)
  end
end

return M
