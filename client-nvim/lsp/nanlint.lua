local function run(command, context)
  require('nanlint').run(command.command, context.bufnr, command.arguments[2])
end

local function picture(_, context)
  require('nanlint').picture(context.bufnr)
end

return {
  cmd = { require('nanlint.program').default(), '--stdio' },
  filetypes = { 'onnxtxt', 'rlx', 'rlxmodel' },
  root_markers = { 'nanlint.toml', 'pyproject.toml', '.git' },
  -- Code lenses name these commands. Handling them here shows the report.
  commands = { ['nanlint.parity'] = run, ['nanlint.probe'] = run, ['nanlint.halve'] = run, ['nanlint.picture'] = picture },
  -- For :NanlintRule.
  capabilities = { textDocument = { publishDiagnostics = { codeDescriptionSupport = true } } },
}
