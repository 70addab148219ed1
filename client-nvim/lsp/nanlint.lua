local function run(command, context)
  require('nanlint').run(command.command, context.bufnr, command.arguments[2])
end

return {
  cmd = { 'nanlint', '--stdio' },
  filetypes = { 'onnxtxt', 'rlx' },
  root_markers = { 'nanlint.toml', 'pyproject.toml', '.git' },
  -- Code lenses name these commands. Handling them here shows the report.
  commands = { ['nanlint.parity'] = run, ['nanlint.probe'] = run, ['nanlint.halve'] = run },
}
