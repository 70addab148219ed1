-- A session with no `cmd` set, where nanlint is in ~/.local/bin and not on PATH.

local steps = dofile(vim.fs.dirname(arg[0]) .. '/steps.lua')

assert(vim.fn.executable('nanlint') == 0)
vim.cmd('edit gate_over_middle_axis.onnxtxt')
steps.await_rule('broadcast-needs-expand')
assert(require('nanlint.program').run({ '--version' }):find('^nanlint '))

-- Without the program, a command says how to install it.
vim.lsp.config('nanlint', { cmd = { 'nanlint', '--stdio' } })
vim.cmd('edit log_of_softmax.onnxtxt | NanlintPicture')
steps.await_message('uv tool install %.')

steps.finish()
