-- What the sessions in headless Neovim share.

local M = {}

if vim.env.NANLINT_PROGRAM then
  vim.lsp.config('nanlint', { cmd = { vim.env.NANLINT_PROGRAM, '--stdio' } })
end
vim.lsp.enable('nanlint')

--- Every message, in order.
M.said = {}
vim.notify = function(message)
  table.insert(M.said, message)
end

function M.await(what, condition)
  if not vim.wait(tonumber(vim.env.NANLINT_PATIENCE) or 150000, condition, 20) then
    error(('timed out: %s\n%s\n%s'):format(what, M.report(), table.concat(M.said, '\n')), 2)
  end
end

function M.await_message(pattern)
  M.await('a message with ' .. pattern, function()
    return table.concat(M.said, '\n'):find(pattern) ~= nil
  end)
  M.said = {}
end

function M.await_server()
  M.await('the server to attach', function()
    return #vim.lsp.get_clients({ bufnr = 0 }) > 0
  end)
end

function M.shown(rule)
  return vim.iter(vim.diagnostic.get(0)):find(function(diagnostic)
    return diagnostic.code == rule
  end)
end

function M.await_rule(rule)
  M.await(rule, function()
    return M.shown(rule) ~= nil
  end)
  return M.shown(rule)
end

function M.await_clean(why)
  M.await(why, function()
    return #vim.diagnostic.get(0) == 0
  end)
end

function M.text(buffer)
  return table.concat(vim.api.nvim_buf_get_lines(buffer, 0, -1, false), '\n')
end

function M.report()
  local buffer = vim.fn.bufnr('nanlint://report')
  return buffer > 0 and M.text(buffer) or ''
end

--- Waits for the run to end.
function M.await_report(pattern)
  M.await('a report', function()
    return not M.report():find('is running')
  end)
  assert(M.report():find(pattern), M.report())
end

function M.apply_fix(diagnostic, title)
  vim.api.nvim_win_set_cursor(0, { diagnostic.lnum + 1, diagnostic.col })
  vim.lsp.buf.code_action({
    apply = true,
    filter = function(action)
      return vim.startswith(action.title, title)
    end,
  })
end

function M.colour_of(pattern)
  local line, column = unpack(vim.fn.searchpos(pattern, 'nw'))
  return vim.fn.synIDattr(vim.fn.synIDtrans(vim.fn.synID(line, column, 1)), 'name')
end

function M.finish()
  for _, client in ipairs(vim.lsp.get_clients()) do
    client:stop()
  end
  M.await('the server to stop', function()
    return #vim.lsp.get_clients() == 0
  end)
  print('\nevery step passed\n')
end

return M
