-- The split that shows the newest run: that it is running, its report, or why there is none.

local M = {}

local NAME = 'nanlint://report'
local buffer
--- @type { job: string, name: string, page: string? }?
local newest

--- Leaves the cursor in the graph.
local function show(text)
  if not (buffer and vim.api.nvim_buf_is_valid(buffer)) then
    buffer = vim.api.nvim_create_buf(false, true)
    vim.api.nvim_buf_set_name(buffer, NAME)
    vim.bo[buffer].bufhidden = 'wipe'
    vim.keymap.set('n', 'q', '<Cmd>close<CR>', { buffer = buffer })
  end
  local lines = vim.split(text, '\n', { trimempty = true })
  vim.bo[buffer].modifiable = true
  vim.api.nvim_buf_set_lines(buffer, 0, -1, false, lines)
  vim.bo[buffer].modifiable = false
  if vim.fn.bufwinid(buffer) == -1 then
    vim.api.nvim_open_win(buffer, false, { split = 'below', height = 1, style = 'minimal' })
  end
  for _, window in ipairs(vim.fn.win_findbuf(buffer)) do
    if #vim.api.nvim_tabpage_list_wins(vim.api.nvim_win_get_tabpage(window)) > 1 then
      local rows = vim.api.nvim_win_text_height(window, {}).all
      vim.api.nvim_win_set_height(window, math.max(1, math.min(rows, math.floor(vim.o.lines / 2))))
    end
    vim.api.nvim_win_set_cursor(window, { 1, 0 })
  end
end

local function say(run, what, cause)
  show(('%s of %s %s (%s)\n%s'):format(run.job, run.name, what, os.date('%H:%M:%S'), cause or ''))
end

--- From here on, what an earlier run has to say is not shown.
function M.begin(job, name)
  newest = { job = job, name = name }
  say(newest, 'is running...')
  return newest
end

--- With neither an error nor a result, it was cancelled.
function M.finish(run, err, result)
  if run ~= newest then
    return err and vim.notify(err.message, vim.log.levels.ERROR)
  end
  if result then
    run.page = result.page
    show(result.report)
  elseif err then
    say(run, 'could not be done', err.message)
  else
    say(run, 'was cancelled')
  end
end

--- Opens a page in the browser, from Neovim's cache folder.
function M.browse(job, name, page)
  local folder = vim.fs.joinpath(vim.fn.stdpath('cache'), 'nanlint')
  vim.fn.mkdir(folder, 'p', '0700')
  local file = vim.fs.joinpath(folder, ('%s.%s.html'):format(name:gsub('[^%w._-]', '_'), job))
  vim.fn.writefile(vim.split(page, '\n'), file)
  local _, failure = vim.ui.open(file)
  vim.notify(failure and ('No browser could be started. The picture is in %s'):format(file) or file)
end

function M.browse_newest()
  if not (newest and newest.page) then
    return vim.notify('There is no report yet: run parity, probe or halve first', vim.log.levels.ERROR)
  end
  M.browse(newest.job, newest.name, newest.page)
end

return M
