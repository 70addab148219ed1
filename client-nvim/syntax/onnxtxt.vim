if exists('b:current_syntax')
  finish
endif

syntax keyword onnxtxtType float double float16 bfloat16 bool string complex64 complex128 undefined
syntax keyword onnxtxtType int2 int4 int8 int16 int32 int64 uint2 uint4 uint8 uint16 uint32 uint64
syntax keyword onnxtxtType float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float8e8m0
syntax keyword onnxtxtType float6e2m3 float6e3m2 float4e2m1 seq optional map sparse_tensor opaque
syntax match onnxtxtType /\v(:\s*)@8<=<(int|float|string|tensor|graph|sparse_tensor|type_proto)s?>/
syntax match onnxtxtHeader /\v<(ir_version|opset_import|producer_name|producer_version|domain)\ze\s*:/
syntax match onnxtxtHeader /\v<(model_version|doc_string|metadata_props|overload)\ze\s*:/
syntax match onnxtxtOp /\v<\h[[:alnum:]_.]*\ze(:\w+)?\s*[(<]/
syntax match onnxtxtNumber /\v\c-?<(\d+(\.\d*)?(e[+-]?\d+)?|(inf|infinity|nan)>)/
syntax match onnxtxtReference /@\w\+/
syntax match onnxtxtArrow /=>/
syntax region onnxtxtString start=/"/ skip=/\\./ end=/"/
syntax match onnxtxtNodeName /\v^\s*\[("([^"\\]|\\.)*"|\w+)\]/
syntax match onnxtxtComment /#.*/ contains=onnxtxtDirective,@Spell
syntax match onnxtxtHeading /\v^\s*\zs## .*/
syntax match onnxtxtDirective /nanlint:\s*[a-z-]*/ contained

highlight default link onnxtxtType Type
highlight default link onnxtxtHeader Keyword
highlight default link onnxtxtOp Function
highlight default link onnxtxtNumber Number
highlight default link onnxtxtReference Identifier
highlight default link onnxtxtArrow Operator
highlight default link onnxtxtString String
highlight default link onnxtxtNodeName Comment
highlight default link onnxtxtComment Comment
highlight default link onnxtxtHeading Title
highlight default link onnxtxtDirective PreProc

let b:current_syntax = 'onnxtxt'
