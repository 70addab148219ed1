local M = {}

--- Folds the original names and metadata at the end of a text, in windows whose folds nothing else makes.
function M.close_details(buffer)
  for _, window in ipairs(vim.fn.win_findbuf(buffer)) do
    vim.api.nvim_win_call(window, function()
      local first = vim.fn.search([[^# nanlint-details ]], 'nw')
      if first > 0 and vim.wo.foldmethod == 'manual' and vim.fn.foldlevel(first) == 0 then
        local last = first
        while vim.startswith(vim.fn.getline(last + 1), '#') do
          last = last + 1
        end
        vim.cmd(('%d,%dfold'):format(first, last))
      end
    end)
  end
end

return M
