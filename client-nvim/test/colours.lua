-- The colours of an RLX model. VS Code's grammar is held to the same list.

local here = vim.fs.dirname(arg[0])
local samples = here .. '/../../tests/editors/every_form'

-- Neovim links most groups on to a few, so this is the group that the syntax file names.
local function group_of(text)
  local line, column = unpack(vim.fn.searchpos([[\V\C]] .. text:gsub('\\', '\\\\'), 'cnW'))
  assert(line > 0, text)
  local name = vim.fn.synIDattr(vim.fn.synID(line, column, 1), 'name')
  return name ~= '' and vim.api.nvim_get_hl(0, { name = name }).link or name
end

local function expect(colours)
  vim.api.nvim_win_set_cursor(0, { 1, 0 })
  for group, texts in pairs(colours) do
    for _, text in ipairs(texts) do
      assert(group_of(text) == group, ('%s is %s, not %s'):format(text, group_of(text), group))
    end
  end
end

vim.cmd('syntax enable | set hidden')
vim.cmd.edit(samples .. '.rlxmodel')
assert(vim.bo.filetype == 'rlxmodel' and vim.bo.commentstring == '// %s')
expect(vim.json.decode(table.concat(vim.fn.readfile(samples .. '.json'))))

local function open(lines)
  vim.cmd.enew()
  vim.api.nvim_buf_set_lines(0, 0, -1, false, lines)
  vim.bo.filetype = 'rlxmodel'
end

for _, unfinished in ipairs({ '%a = input : f32[2, ', '%a = Input{name: "x', '%a =' }) do
  open({ unfinished, '%b = MatMul %c' })
  expect({ Identifier = { '%b' }, Function = { 'MatMul' } })
end

-- A jump into the middle of a long card.
open(vim.iter({ 'model {card: """', vim.fn['repeat']({ 'prose' }, 2000), 'far down', '"""}', 'graph @g {' }):flatten():totable())
expect({ String = { 'far down' } })
expect({ Keyword = { 'graph' } })

print('\nevery step passed\n')
