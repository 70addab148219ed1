-- A session in headless Neovim, with this plugin installed, in a copy of tests/cases.

vim.lsp.config('nanlint', { cmd = { vim.env.NANLINT_PROGRAM, '--stdio' } })
vim.lsp.enable('nanlint')

local function await(what, condition)
  assert(vim.wait(60000, condition, 20), 'timed out: ' .. what)
end

local function shown(rule)
  return vim.iter(vim.diagnostic.get(0)):find(function(diagnostic)
    return diagnostic.code == rule
  end)
end

local function await_rule(rule)
  await(rule, function()
    return shown(rule) ~= nil
  end)
  return shown(rule)
end

local function await_clean(why)
  await(why, function()
    return #vim.diagnostic.get(0) == 0
  end)
end

local function text(buffer)
  return table.concat(vim.api.nvim_buf_get_lines(buffer, 0, -1, false), '\n')
end

local function await_report(pattern)
  await('a report with ' .. pattern, function()
    local buffer = vim.fn.bufnr('nanlint://report')
    return buffer > 0 and text(buffer):lower():find(pattern) ~= nil
  end)
  vim.cmd.only()
end

local function colour_of(pattern)
  local line, column = unpack(vim.fn.searchpos(pattern, 'nw'))
  return vim.fn.synIDattr(vim.fn.synIDtrans(vim.fn.synID(line, column, 1)), 'name')
end

local function under(diagnostic)
  return vim.api.nvim_buf_get_text(0, diagnostic.lnum, diagnostic.col, diagnostic.end_lnum, diagnostic.end_col, {})[1]
end

-- ONNX text: the diagnostic, at the right bytes after wide characters.
vim.cmd('syntax enable | set hidden | edit gate_over_middle_axis.onnxtxt')
assert(vim.bo.commentstring == '# %s')
assert(colour_of('Sigmoid') == 'Function' and colour_of([[float\[]]) == 'Type')
local before = under(await_rule('broadcast-needs-expand'))
vim.cmd([[%s/gated =/["😋é"] gated =/ | %s/Relu(residual)/Relu("é😋")/]])
assert(under(await_rule('undefined-value')) == '"é😋"')
vim.cmd([[%s/Relu("é😋")/Relu(residual)/]])
await('the error to go', function()
  return not shown('undefined-value')
end)
assert(under(shown('broadcast-needs-expand')) == before)

-- A settings file is read again, though Neovim watches no files.
vim.fn.writefile({ 'ignore = ["broadcast-needs-expand"]' }, 'nanlint.toml')
await_clean('nanlint.toml to be read')
vim.fn.delete('nanlint.toml')
local warning = await_rule('broadcast-needs-expand')

-- Parity fails on the unsaved buffer, the quick fix is applied, and parity passes.
require('nanlint').run('nanlint.parity', 0, { against = 'modulo' })
await_report('gated')
assert(await_rule('parity').lnum == warning.lnum)
vim.api.nvim_win_set_cursor(0, { warning.lnum + 1, warning.col })
vim.lsp.buf.code_action({
  apply = true,
  filter = function(action)
    return action.isPreferred
  end,
})
await_clean('the quick fix')
assert(text(0):find('Expand'))
vim.cmd.NanlintParity()
await_report('pass')

-- Probe.
vim.cmd.edit('log_of_softmax.onnxtxt')
await('the server to attach', function()
  return #vim.lsp.get_clients({ bufnr = 0 }) > 0
end)
vim.cmd.NanlintProbe()
await_report('log_probs')
assert(await_rule('reachable-non-finite').lnum == 13)

-- Half precision: a hover, the code lens and its plan, and a model that is written.
vim.fn.writefile({
  '# nanlint: precision f16',
  '# nanlint: range x -300 300',
  '<ir_version: 10, opset_import: ["" : 18]>',
  'g (float[2,3] x) => (float[2,3] y) {',
  '  square = Mul(x, x)',
  '  t = Tanh(square)',
  '  w = Constant <value = float[3,3] {1, 2, 3, -4, 5, 6, 7, 8, -9}> ()',
  '  y = MatMul(t, w)',
  '}',
}, 'square.onnxtxt')
vim.cmd.edit('square.onnxtxt')
if vim.lsp.codelens.enable then
  vim.lsp.codelens.enable(true, { bufnr = 0 })
  local lens
  await('the lens', function()
    lens = vim.iter(vim.lsp.codelens.get({ bufnr = 0 })):find(function(each)
      return each.lens.command.title:find('1 of 3 half%-precision ops not proven') ~= nil
    end)
    return lens ~= nil
  end)
  vim.lsp.get_client_by_id(lens.client_id):exec_cmd(lens.lens.command, { bufnr = vim.api.nvim_get_current_buf() })
  await_report('square')
end
vim.api.nvim_win_set_cursor(0, { 5, 3 })
vim.lsp.buf.hover()
await('the bound in a hover', function()
  local window = vim.b.lsp_floating_preview
  return window ~= nil and text(vim.api.nvim_win_get_buf(window)):find('not proven to fit float16.*65504') ~= nil
end)
vim.api.nvim_win_close(vim.b.lsp_floating_preview, true)
vim.cmd.NanlintHalve()
await_report('square')
vim.fn.writefile({ '# mine' }, 'half model.onnxtxt')
local notify, said = vim.notify, nil
vim.notify = function(message)
  said = message
end
vim.cmd('NanlintHalve half model.onnxtxt')
vim.notify = notify
assert(said:find('exists'))
vim.cmd('NanlintHalve! half model.onnxtxt')
await_report('half model%.onnxtxt')
assert(table.concat(vim.fn.readfile('half model.onnxtxt')):find('Cast'))

-- RLX under an upper-case extension, and fix-all.
vim.fn.rename('rlx_broadcast_channel.rlx', 'CHANNEL.RLX')
vim.cmd.edit('CHANNEL.RLX')
assert(vim.bo.filetype == 'rlx' and colour_of('f32') == 'Type')
await_rule('broadcast-needs-expand')
vim.cmd.NanlintFixAll()
await_clean('fix-all')

for _, client in ipairs(vim.lsp.get_clients()) do
  client:stop()
end
await('the server to stop', function()
  return #vim.lsp.get_clients() == 0
end)
print('every step passed\n')
