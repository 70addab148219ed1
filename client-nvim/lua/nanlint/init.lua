local M = {}

local report_buffer

--- Shows text in a split below, and leaves the cursor in the graph.
local function show(report)
  if not (report_buffer and vim.api.nvim_buf_is_valid(report_buffer)) then
    report_buffer = vim.api.nvim_create_buf(false, true)
    vim.api.nvim_buf_set_name(report_buffer, 'nanlint://report')
    vim.bo[report_buffer].bufhidden = 'wipe'
    vim.keymap.set('n', 'q', '<Cmd>close<CR>', { buffer = report_buffer })
  end
  local lines = vim.split(report, '\n', { trimempty = true })
  vim.bo[report_buffer].modifiable = true
  vim.api.nvim_buf_set_lines(report_buffer, 0, -1, false, lines)
  vim.bo[report_buffer].modifiable = false
  if vim.fn.bufwinid(report_buffer) == -1 then
    local height = math.max(1, math.min(#lines, math.floor(vim.o.lines / 2)))
    vim.api.nvim_open_win(report_buffer, false, { split = 'below', height = height, style = 'minimal' })
  end
end

--- Runs a server command on a buffer, saved or not, and shows its report.
--- @param command 'nanlint.parity'|'nanlint.probe'|'nanlint.halve'
--- @param buffer integer 0 for the current one
--- @param options? table named as the command line's flags, with underscores
function M.run(command, buffer, options)
  -- Pending edits are sent first only for a real buffer number.
  buffer = buffer == 0 and vim.api.nvim_get_current_buf() or buffer
  local client = vim.lsp.get_clients({ bufnr = buffer, name = 'nanlint' })[1]
  if not client then
    return vim.notify('nanlint is not attached to this buffer: see :checkhealth vim.lsp', vim.log.levels.ERROR)
  end
  local arguments = { vim.uri_from_bufnr(buffer), options and next(options) and options or nil }
  client:request('workspace/executeCommand', { command = command, arguments = arguments }, function(err, result)
    if result then
      show(result.report)
    elseif err and err.code ~= vim.lsp.protocol.ErrorCodes.RequestCancelled then
      vim.notify(err.message, vim.log.levels.ERROR)
    end
  end, buffer)
end

--- Stops every command that is running.
function M.cancel()
  for _, client in ipairs(vim.lsp.get_clients({ name = 'nanlint' })) do
    for id, request in pairs(client.requests) do
      if request.method == 'workspace/executeCommand' and request.type == 'pending' then
        client:cancel_request(id)
      end
    end
  end
end

return M
