local command = vim.api.nvim_create_user_command

--- As in Neovim's own commands, a file counts from the working folder.
local function uri_of(file)
  return vim.uri_from_fname(vim.fn.fnamemodify(file, ':p'))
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
  -- `:write` too asks for a `!` before it replaces another file.
  if file and not call.bang and vim.uv.fs_stat(vim.fn.fnamemodify(file, ':p')) then
    return vim.notify(file .. ' exists (add ! to replace it)', vim.log.levels.ERROR)
  end
  require('nanlint').run('nanlint.halve', 0, { output = file and uri_of(file) or '' })
end, { nargs = '?', bang = true, complete = 'file', desc = 'Write this graph in half precision, or show the plan' })

command('NanlintCancel', function()
  require('nanlint').cancel()
end, { desc = 'Stop parity, probe and halve' })

command('NanlintFixAll', function()
  vim.lsp.buf.code_action({ apply = true, context = { only = { 'source.fixAll.nanlint' }, diagnostics = {} } })
end, { desc = 'Apply every safe fix' })
