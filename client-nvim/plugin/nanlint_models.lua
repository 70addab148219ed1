-- A `.onnx` is read and written as text.

local group = vim.api.nvim_create_augroup('nanlint.models', {})

local function on_binary(events, callback)
  vim.api.nvim_create_autocmd(events, {
    group = group,
    pattern = '*.[oO][nN][nN][xX]',
    nested = true,
    callback = function(event)
      -- A URL, such as a git revision, belongs to the plugin that made it.
      if not event.match:match('^%a[%w+.-]*://') then
        callback(event)
      end
    end,
  })
end

on_binary('BufReadCmd', function(event)
  require('nanlint.model').read(event)
end)

on_binary('BufWriteCmd', function(event)
  require('nanlint.writing').write(event)
end)

on_binary({ 'FileWriteCmd', 'FileAppendCmd' }, function()
  vim.api.nvim_echo({ { 'Only a whole buffer can be written to a .onnx' } }, true, { err = true })
end)

-- After `:saveas model.onnx`, the weights are still beside the text that the buffer came from.
vim.api.nvim_create_autocmd('BufFilePre', {
  group = group,
  callback = function(event)
    local name = vim.api.nvim_buf_get_name(event.buf)
    if vim.bo[event.buf].filetype == 'onnxtxt' and vim.uv.fs_stat(name) then
      vim.b[event.buf].nanlint_former_name = name
    end
  end,
})

vim.api.nvim_create_autocmd('LspAttach', {
  group = group,
  callback = function(event)
    if vim.lsp.get_client_by_id(event.data.client_id).name == 'nanlint' then
      require('nanlint.folds').start(event.buf)
    end
  end,
})
