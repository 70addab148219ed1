if exists('b:current_syntax')
  finish
endif

syntax keyword rlxKeyword graph return
syntax keyword rlxType f16 bf16 f32 f64 i8 i16 i32 i64 u8 u32 bool c64 c128
syntax keyword rlxConstant true false null none
syntax match rlxNumber /\v-?<(0x\x+|\d+(\.\d*)?([eE][+-]?\d+)?|inf|nan)>/
syntax match rlxValue /%\d\+/
syntax match rlxDim /?\d\+/
syntax match rlxGraph /@[[:alnum:]_.]\+/
syntax region rlxString start=/"/ skip=/\\./ end=/"/ oneline
syntax match rlxOp /\v(\=\s*\{?\s*)@8<="?\u\w*"?/
syntax match rlxComment +^\s*//.*+ contains=rlxDirective,@Spell
syntax match rlxDirective /nanlint:\s*[a-z-]*/ contained

highlight default link rlxKeyword Keyword
highlight default link rlxType Type
highlight default link rlxConstant Constant
highlight default link rlxNumber Number
highlight default link rlxValue Identifier
highlight default link rlxDim Special
highlight default link rlxGraph Function
highlight default link rlxString String
highlight default link rlxOp Function
highlight default link rlxComment Comment
highlight default link rlxDirective PreProc

let b:current_syntax = 'rlx'
