if exists('b:current_syntax')
  finish
endif

" No word is reserved: `name` and `dims` are fields too. Of two matches at one place, the later wins.
syntax match rlxmodelDim /\v\?\d+|<\h\w*/
syntax match rlxmodelOperator +[-+*/]+
syntax match rlxmodelType /\v\c<(b?f16|f32|f64|i8|i16|i32|i64|u8|u32|bool|c64|c128)>/
syntax match rlxmodelVariant /\v\C<\u\w*/
syntax match rlxmodelNumber /\v\C(\w|\))@1<!-?(0x\x+|\d+(\.\d*)*([eE][+-]?\d+)?|inf|nan)\w@!/
syntax match rlxmodelConstant /\v\C<(true|false|none)>/
syntax match rlxmodelKeyword /\v\C<(rlxmodel|opset|rlx|requires|dims|model|graph|return|name|origin|var)>/
syntax match rlxmodelKeyword /\C\<as\>/ nextgroup=rlxmodelOutput skipwhite
syntax match rlxmodelOutput /\h[[:alnum:]_.]*/ contained
syntax region rlxmodelString start=/\%(\<b64\)\?"/ skip=/\\./ end=/"/ end=/$/ contains=rlxmodelEscape
syntax match rlxmodelEscape /\v\\(u\{\x+\}|.)/ contained
syntax match rlxmodelField /\v(<\h\w*|"([^"\\]|\\.)*")\ze\s*:/
syntax region rlxmodelString start=/"""/ end=/"""/ contains=@Spell
syntax match rlxmodelValue /%[[:alnum:]_.]\+/
syntax match rlxmodelGraph /\v\@([[:alnum:]_.]+|"([^"\\]|\\.)*")/

" The op may be on a later line, after a comment.
syntax match rlxmodelEquals /=/ nextgroup=@rlxmodelCall skipwhite skipempty
syntax cluster rlxmodelCall contains=rlxmodelOp,rlxmodelLeaf,rlxmodelGap
syntax match rlxmodelOp /\v\C(return>)@!\h\w*/ contained
syntax match rlxmodelLeaf /\v\C(input|param|var|const)>/ contained
syntax match rlxmodelGap +//.*+ contained contains=rlxmodelDirective,@Spell nextgroup=@rlxmodelCall skipwhite skipempty

" A shape that is being typed ends at the next statement.
syntax region rlxmodelShape matchgroup=rlxmodelType
      \ start=/\v\c<(b?f16|f32|f64|i8|i16|i32|i64|u8|u32|bool|c64|c128)\ze\s*\[/
      \ matchgroup=NONE end=/\v\]|\ze([%}]|<return>)/ contains=@rlxmodelSizes
syntax region rlxmodelShape matchgroup=rlxmodelKeyword start=/\C\<dims\ze\s*{/
      \ matchgroup=NONE end=/}\|\ze\<graph\>/ contains=@rlxmodelSizes
syntax cluster rlxmodelSizes contains=rlxmodelDim,rlxmodelSize,rlxmodelOperator,rlxmodelComment
syntax match rlxmodelSize /\<\d\+/ contained

syntax match rlxmodelComment +//.*+ contains=rlxmodelDirective,@Spell
syntax match rlxmodelDirective /nanlint:\s*[a-z-]*/ contained

" A block of text can be long and so can a graph, so look back for a statement, not for a count of lines.
syntax sync match rlxmodelSync grouphere NONE /^\s*%[[:alnum:]_.]\+ = /

highlight default link rlxmodelKeyword Keyword
highlight default link rlxmodelLeaf StorageClass
highlight default link rlxmodelType Type
highlight default link rlxmodelConstant Constant
highlight default link rlxmodelNumber Number
highlight default link rlxmodelSize Number
highlight default link rlxmodelOperator Operator
highlight default link rlxmodelValue Identifier
highlight default link rlxmodelOutput Identifier
highlight default link rlxmodelField Label
highlight default link rlxmodelVariant Structure
highlight default link rlxmodelDim Special
highlight default link rlxmodelGraph Function
highlight default link rlxmodelOp Function
highlight default link rlxmodelString String
highlight default link rlxmodelEscape SpecialChar
highlight default link rlxmodelComment Comment
highlight default link rlxmodelGap Comment
highlight default link rlxmodelDirective PreProc

let b:current_syntax = 'rlxmodel'
