-- A session in headless Neovim, with this plugin installed, in a copy of tests/cases.

local steps = dofile(vim.fs.dirname(arg[0]) .. '/steps.lua')
local await, await_rule, await_clean, await_report = steps.await, steps.await_rule, steps.await_clean, steps.await_report
local shown, text, colour_of = steps.shown, steps.text, steps.colour_of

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
steps.apply_fix(warning, 'Expand')
await_clean('the quick fix')
assert(text(0):find('Expand'))
vim.cmd.NanlintParity()
await_report('PASS')

-- That PASS stands neither during a later run, nor after one that is refused or cancelled.
local window = vim.fn.bufwinid('nanlint://report')
vim.api.nvim_win_set_cursor(window, { #vim.split(steps.report(), '\n'), 0 })
vim.cmd.NanlintParity()
assert(not steps.report():find('PASS'))
await_report('PASS')
assert(vim.fn.line('w0', window) == 1)
vim.cmd('NanlintParity absent.onnx')
await_report('could not be done.*absent%.onnx')
assert(not steps.report():find('PASS'))
vim.cmd.NanlintParity()
vim.cmd.NanlintCancel()
await_report('parity of gate_over_middle_axis%.onnxtxt was cancelled')

-- An older run that ends late leaves the newer report alone.
vim.cmd.NanlintParity()
require('nanlint').run('nanlint.probe', 0, { no_such_option = 1 })
await('both runs to end', function()
  return not vim.iter(vim.tbl_values(vim.lsp.get_clients()[1].requests)):any(function(request)
    return request.method == 'workspace/executeCommand'
  end)
end)
await_report('probe of .* could not be done')

-- Probe.
vim.cmd.edit('log_of_softmax.onnxtxt')
steps.await_server()
vim.cmd.NanlintProbe()
await_report('log_probs')
assert(await_rule('reachable-non-finite').lnum == 13)

-- The rule's page, and the pictures, which stay out of the user's folder.
vim.api.nvim_win_set_cursor(0, { 14, 0 })
vim.cmd.NanlintRule()
assert(text(0):find('reachable%-non%-finite') and vim.bo.readonly)
vim.cmd.close()
for _, command in ipairs({ 'NanlintPicture', 'NanlintPicture report' }) do
  local page
  vim.ui.open = function(file)
    page = file
  end
  vim.cmd(command)
  await('the picture', function()
    return page ~= nil
  end)
  assert(vim.startswith(page, vim.fn.stdpath('cache')))
  assert(table.concat(vim.fn.readfile(page)):find('<html.*log_of_softmax%.onnxtxt'))
end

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
  await_report('may overflow.*square')
end
vim.api.nvim_win_set_cursor(0, { 5, 3 })
vim.lsp.buf.hover()
await('the bound in a hover', function()
  local window = vim.b.lsp_floating_preview
  return window ~= nil and text(vim.api.nvim_win_get_buf(window)):find('not proven to fit float16.*65504') ~= nil
end)
vim.api.nvim_win_close(vim.b.lsp_floating_preview, true)
vim.cmd.NanlintHalve()
await_report('may overflow.*square')
vim.fn.writefile({ '# mine' }, 'half model.onnxtxt')
local edited = vim.fn.bufadd('half model.onnxtxt')
vim.fn.bufload(edited)
vim.api.nvim_buf_set_lines(edited, 0, 0, false, { '# edited' })
vim.cmd('NanlintHalve half model.onnxtxt')
steps.await_message('exists')
vim.cmd('NanlintHalve! half model.onnxtxt')
await_report('Wrote.*half model%.onnxtxt')
assert(table.concat(vim.fn.readfile('half model.onnxtxt')):find('Cast'))
assert(text(edited):find('Cast') and not vim.bo[edited].modified)

-- RLX under an upper-case extension, and fix-all.
vim.fn.rename('rlx_broadcast_channel.rlx', 'CHANNEL.RLX')
vim.cmd.edit('CHANNEL.RLX')
assert(vim.bo.filetype == 'rlx' and colour_of('f32') == 'Type')
await_rule('broadcast-needs-expand')
vim.cmd.NanlintFixAll()
await_clean('fix-all')

vim.cmd.NanlintFixAll()
steps.await_message('Nothing to fix')

-- An RLX model: its colours, a finding and the quick fix. The target decides whether there is one.
local model = {
  'rlxmodel 1',
  'opset 1',
  'graph @conv {',
  '  %x = input : f32[1, 2, 3, 3]',
  '  %bias = param : f32[1, 2, 1, 1]',
  '  %sum = Binary(Add) %x, %bias : f32[1, 2, 3, 3]',
  '  return %sum as out',
  '}',
}
vim.fn.writefile(model, 'bias.rlxmodel')
vim.cmd.edit('bias.rlxmodel')
assert(vim.bo.filetype == 'rlxmodel' and colour_of('Binary') == 'Function' and colour_of('%bias') == 'Identifier')
assert(under(await_rule('broadcast-needs-expand')) == '%bias')
local function configure(settings)
  local client = vim.lsp.get_clients({ bufnr = 0 })[1]
  client.settings = { nanlint = settings }
  client:notify('workspace/didChangeConfiguration', { settings = client.settings })
end
configure({ target = { 'onnxruntime' } })
await_clean('the target to be read')
configure({ target = { 'modulo' } })
steps.apply_fix(await_rule('broadcast-needs-expand'), 'Expand')
await_clean('the quick fix')
assert(text(0):find('= Expand{target_shape: %[1, 2, 3, 3%]} %%bias'), text(0))
vim.cmd.NanlintParity()
await_report('PASS')

-- An empty file is offered a skeleton.
vim.cmd.edit('empty.onnxtxt')
steps.await_server()
local offered = vim.lsp.get_clients({ bufnr = 0 })[1]:request_sync(
  'textDocument/completion',
  vim.lsp.util.make_position_params(0, 'utf-8'),
  120000,
  vim.api.nvim_get_current_buf()
)
assert(vim.inspect(offered.result):find('opset_import'))

-- A run whose server ends does not stay "running".
vim.cmd.edit('log_of_softmax.onnxtxt')
vim.cmd.NanlintProbe()
vim.lsp.get_clients()[1]:stop(true)
await('the run to end', function()
  return not steps.report():find('is running')
end)

steps.finish()
