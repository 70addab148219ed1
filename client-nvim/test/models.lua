-- Binaries in headless Neovim, in a folder with MiniLM and two small models. The caller judges the files that
-- are left there, and the copies in NANLINT_KEPT.

local steps = dofile(vim.fs.dirname(arg[0]) .. '/steps.lua')
local await, await_rule, text = steps.await, steps.await_rule, steps.text

local function bytes(file)
  local handle = assert(io.open(file, 'rb'))
  local content = handle:read('*a')
  handle:close()
  return content
end

local function put(file, content)
  local handle = assert(io.open(file, 'wb'))
  handle:write(content)
  handle:close()
end

local function keep(file, name)
  assert(vim.uv.fs_copyfile(file, vim.fs.joinpath(vim.env.NANLINT_KEPT, name)))
end

local function refused(command, pattern)
  local done, message = pcall(vim.cmd, command)
  assert(not done and message:find(pattern), ('%s gave: %s'):format(command, message))
end

local function text_of(file)
  local done = vim.system({ vim.env.NANLINT_PROGRAM, 'buffer', 'open', file }):wait()
  local opened = vim.json.decode(done.stdout)
  assert(opened.writable and #opened.warnings == 0, done.stdout)
  return opened.text
end

-- Every file that Neovim can leave beside another is asked for.
vim.cmd('syntax enable | set hidden backup undofile swapfile updatecount=1 directory=. backupdir=. undodir=.')

-- MiniLM opens as text, and an untouched save keeps it.
vim.cmd.edit('minilm.onnx')
assert(vim.bo.filetype == 'onnxtxt' and not vim.bo.modified)
assert(steps.colour_of('## embeddings') == 'Title' and steps.colour_of('MatMul (') == 'Function')
await('the weights and the details to fold', function()
  return vim.fn.foldclosed('$') == vim.fn.search('^# nanlint-details', 'nw') and vim.fn.foldclosed(50) > 0
end)
local heading = vim.fn.search('## embeddings', 'nw')
assert(vim.fn.foldclosed(heading) == -1 and vim.fn.foldlevel(heading) > vim.fn.foldlevel(heading - 2))
vim.cmd('silent undo')
assert(vim.fn.line('$') > 500)
local inode = vim.uv.fs_stat('minilm.onnx').ino
vim.cmd('write!')
assert(vim.uv.fs_stat('minilm.onnx').ino ~= inode)
keep('minilm.onnx', 'untouched.onnx')

-- A fault is planted, seen and saved; then it is fixed and saved.
steps.await_server()
vim.cmd([[%s/-3.4028235e+38/-inf/]])
local fault = await_rule('always-non-finite')
assert(vim.fn.getline(fault.lnum + 1):find('= Mul'))
vim.cmd.NanlintParity()
steps.await_report('FAIL')
vim.cmd.write()
keep('minilm.onnx', 'faulty.onnx')
steps.apply_fix(await_rule('always-non-finite'), 'Use the finite mask value')
await('the fix', function()
  return not steps.shown('always-non-finite')
end)
vim.cmd.write()
assert(not vim.bo.modified)
keep('minilm.onnx', 'mended.onnx')
assert(vim.fn.swapname('%') == '')
vim.cmd('only | bwipeout')

-- Any letter case, and fix on save.
vim.lsp.get_clients()[1]:notify('workspace/didChangeConfiguration', { settings = { nanlint = { fixOnSave = true } } })
vim.cmd.edit('GATE.ONNX')
await_rule('broadcast-needs-expand')
await('fix on save', function()
  -- A busy server lets a save go without its fixes.
  vim.cmd.write()
  return text_of('GATE.ONNX'):find('Expand') ~= nil
end)

-- A syntax error is refused, and the text stays.
local saved = bytes('GATE.ONNX')
vim.cmd([[%s/= Relu (/= Relu ((/]])
local line = vim.fn.line('.')
refused('wq', 'GATE.ONNX is not written: GATE.ONNX:' .. line)
refused('wq!', 'is not written')
assert(vim.bo.modified and text(0):find('Relu %(%(') and bytes('GATE.ONNX') == saved)
vim.cmd.write('unfinished.onnxtxt')
steps.await_message('holds the text as it is')
assert(bytes('unfinished.onnxtxt') == text(0) .. '\n' and vim.bo.modified)
-- Under `pcall` any error stops a command, so this takes a Neovim of its own.
local quitter = { 'nvim', '--headless', '-n', '-i', 'NONE', 'GATE.ONNX', '-c', '%s/= Relu/= = Relu/' }
local configure = ('lua vim.lsp.config("nanlint", { cmd = { %q } })'):format(vim.env.NANLINT_PROGRAM)
vim.list_extend(quitter, { '--cmd', configure, '-c', 'wq! other.onnx', '-c', 'cquit 7' })
assert(vim.system(quitter):wait().code == 7 and not vim.uv.fs_stat('other.onnx'))
refused('1,3write! GATE.ONNX', 'whole buffer')
vim.cmd('edit!')
assert(not text(0):find('Relu %(%(') and bytes('GATE.ONNX') == saved)

-- On disk it changes: an unedited buffer follows, and an edited one needs a `!`.
put('GATE.ONNX', (saved:gsub('Relu', 'Tanh')))
await('the reload', function()
  return text(0):find('= Tanh') ~= nil
end)
vim.cmd([[%s/= Tanh/= Abs/]])
put('GATE.ONNX', saved)
refused('write', 'changed on disk')
steps.await_message('changed on disk')
assert(bytes('GATE.ONNX') == saved and text(0):find('= Abs'))
vim.cmd('write! | checktime')
assert(text_of('GATE.ONNX'):find('= Abs') and not vim.bo.modified)
vim.cmd.bwipeout()

-- Other names, in another folder. The weights go along.
vim.fn.mkdir('out')
vim.cmd('edit dense.onnx | write out/copy.onnx | write out/text.onnxtxt | saveas out/renamed.onnx')
await('the text of the new file', function()
  return text(0):find('"renamed.onnx"') ~= nil
end)
vim.cmd('write | NanlintConvert')
assert(bytes('out/renamed.onnxtxt'):find('MatMul'))
vim.cmd('set noswapfile noundofile | edit out/text.onnxtxt | write from_text.onnx | saveas saved_as.onnx')
await('the text of the binary', function()
  return text(0):find('"saved_as.onnx"') ~= nil
end)
vim.cmd('edit out/text.onnxtxt | NanlintConvert')

-- Converting takes the unsaved text, and an edited buffer of the target shows the new file.
vim.cmd('edit out/renamed.onnx')
local target = vim.api.nvim_get_current_buf()
vim.cmd([[%s/= Relu/= Neg/ | edit out/text.onnxtxt | %s/= Relu/= Sigmoid/]])
vim.cmd('NanlintConvert out/renamed.onnx')
steps.await_message('exists')
vim.cmd('NanlintConvert! out/renamed.onnx')
assert(text(target):find('= Sigmoid') and not vim.bo[target].modified)

-- From a finding to the Python line that was exported.
vim.cmd.edit('exported.onnx')
local exported = await_rule('always-non-finite')
assert(exported.message:find('source: net.py:7: weights = ', 1, true))
vim.api.nvim_win_set_cursor(0, { exported.lnum + 1, exported.col })
vim.lsp.buf.declaration()
await('the Python line', function()
  return vim.fn.expand('%:t') == 'net.py' and vim.fn.line('.') == 7
end)
vim.cmd.bwipeout()

-- A new file.
vim.cmd.edit('new.onnx')
assert(vim.bo.filetype == 'onnxtxt' and not vim.uv.fs_stat('new.onnx'))
vim.fn.setline(1, { '<ir_version: 10, opset_import: ["": 18]>', 'g (float[2] x) => (float[2] y) { y = Neg(x) }' })
vim.cmd.write()
assert(text_of('new.onnx'):find('= Neg'))

-- A truncated binary shows its message, and no force writes over it.
local cut = bytes('dense.onnx'):sub(1, 5000)
put('cut.onnx', cut)
vim.cmd.edit('cut.onnx')
assert(text(0):find('^# .*cut%.onnx') and vim.bo.readonly and not vim.bo.modifiable)
vim.cmd('set modifiable noreadonly')
vim.fn.setline(1, vim.fn.getbufline('new.onnx', 1, '$'))
refused('write!', 'is not written')
assert(bytes('cut.onnx') == cut)

steps.finish()
