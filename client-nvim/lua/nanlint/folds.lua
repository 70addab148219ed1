-- The server's folds, for the text of a real model: by module, with the weights and the details closed.

local M = {}

local function fold(window)
  local options = vim.wo[window][0]
  -- Another method is the user's choice.
  if options.foldmethod == 'manual' then
    options.foldlevel, options.foldexpr, options.foldmethod = 99, 'v:lua.vim.lsp.foldexpr()', 'expr'
  end
  if options.foldmethod == 'expr' and options.foldexpr:find('vim.lsp.foldexpr', 1, true) then
    -- The first call starts the folds, which closing needs.
    vim.api.nvim_win_call(window, function()
      vim.lsp.foldexpr(1)
    end)
    vim.schedule(function()
      return vim.api.nvim_win_is_valid(window) and vim.lsp.foldclose('imports', window)
    end)
  end
end

function M.start(buffer)
  local has_details = vim.api.nvim_buf_call(buffer, function()
    return vim.fn.search('^# nanlint-details ', 'nw') > 0
  end)
  if has_details or require('nanlint.model').shown[buffer] then
    vim.iter(vim.fn.win_findbuf(buffer)):each(fold)
  end
end

return M
