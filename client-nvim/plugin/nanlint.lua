local command = vim.api.nvim_create_user_command

--- As in Neovim's own commands, a file counts from the working folder.
local function uri_of(file)
  return vim.uri_from_fname(vim.fn.fnamemodify(file, ':p'))
end

--- `:write` too asks for a `!` before it replaces another file.
local function may_write(file, bang)
  local path = vim.fn.fnamemodify(file, ':p')
  if not bang and (vim.uv.fs_stat(path) or require('nanlint').buffer_of(path)) then
    vim.notify(vim.fn.fnamemodify(file, ':~:.') .. ' exists (add ! to replace it)', vim.log.levels.ERROR)
    return false
  end
  return true
end

command('NanlintParity', function(call)
  local file = call.fargs[1]
  local options = file and { other = uri_of(file) }
  require('nanlint').run('nanlint.parity', 0, options)
end, { nargs = '?', complete = 'file', desc = 'Run parity on this graph, or against another file' })

command('NanlintProbe', function()
  require('nanlint').run('nanlint.probe', 0)
end, { desc = 'Search for an input that gives NaN or Inf' })

command('NanlintHalve', function(call)
  local file = call.fargs[1]
  if not file or may_write(file, call.bang) then
    require('nanlint').run('nanlint.halve', 0, { output = file and uri_of(file) or '' })
  end
end, { nargs = '?', bang = true, complete = 'file', desc = 'Write this graph in half precision, or show the plan' })

command('NanlintCancel', function()
  require('nanlint').cancel()
end, { desc = 'Stop parity, probe and halve' })

command('NanlintFixAll', function()
  require('nanlint').fix_all(0)
end, { desc = 'Apply every safe fix' })

command('NanlintRule', function()
  require('nanlint').show_rule()
end, { desc = 'Open the page of the rule that fired here' })

command('NanlintPicture', function(call)
  if call.args == 'report' or vim.api.nvim_buf_get_name(0) == 'nanlint://report' then
    require('nanlint.report').browse_newest()
  elseif call.args == '' then
    require('nanlint').picture(0)
  else
    vim.notify(':NanlintPicture takes nothing, or "report"', vim.log.levels.ERROR)
  end
end, {
  nargs = '?',
  complete = function()
    return { 'report' }
  end,
  desc = 'Open the picture of this graph, or of the last report, in the browser',
})

command('NanlintConvert', function(call)
  local name = vim.api.nvim_buf_get_name(0)
  if vim.bo.filetype ~= 'onnxtxt' or (name == '' and not call.fargs[1]) then
    return vim.notify(':NanlintConvert needs a buffer of ONNX, and a file name if it has none', vim.log.levels.ERROR)
  end
  local extension = require('nanlint.model').is_binary(name) and '.onnxtxt' or '.onnx'
  local file = call.fargs[1] or vim.fn.fnamemodify(name, ':r') .. extension
  if may_write(file, call.bang) then
    require('nanlint').convert(0, vim.fn.fnamemodify(file, ':p'))
  end
end, { nargs = '?', bang = true, complete = 'file', desc = 'Write this text as a binary, or this binary as text' })
