vim.cmd.runtime('ftplugin/rlx.lua')
