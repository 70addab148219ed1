local filetypes = { onnxtxt = 'onnxtxt', onnxtext = 'onnxtxt', rlx = 'rlx', rlxmodel = 'rlxmodel' }

vim.filetype.add({
  extension = filetypes,
  pattern = {
    -- The same extensions in any letter case.
    ['.*%.(%a+)'] = {
      function(_, _, extension)
        return filetypes[extension:lower()]
      end,
      { priority = -1 },
    },
  },
})
