vim.bo.commentstring = '# %s'
vim.bo.comments = ':#'
vim.b.undo_ftplugin = 'setlocal commentstring< comments<'

require('nanlint.folds').close_details(vim.api.nvim_get_current_buf())
