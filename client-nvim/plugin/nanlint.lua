local command = vim.api.nvim_create_user_command

command('NanlintParity', function(call)
  local file = call.fargs[1]
  local options = file and { other = vim.uri_from_fname(vim.fn.fnamemodify(file, ':p')) }
  require('nanlint').run('nanlint.parity', 0, options)
end, { nargs = '?', complete = 'file', desc = 'Run parity on this graph, or against another file' })

command('NanlintProbe', function()
  require('nanlint').run('nanlint.probe', 0)
end, { desc = 'Search for an input that gives NaN or Inf' })

command('NanlintCancel', function()
  require('nanlint').cancel()
end, { desc = 'Stop parity and probe' })

command('NanlintFixAll', function()
  vim.lsp.buf.code_action({ apply = true, context = { only = { 'source.fixAll.nanlint' }, diagnostics = {} } })
end, { desc = 'Apply every safe fix' })
